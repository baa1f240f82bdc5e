"""An index of a large gallery: 132 bytes for each row, from which its distance to a probe is estimated.

A row's code says on which side of 1,024 planes it lies. The share of the planes that separate two vectors estimates
the angle between them, over π (Charikar, 2002), and the angle and the two lengths give the distance. All the codes are
scanned. Cells would not serve: in a whitened embedding, a match is hardly likelier to share a cell than a stranger is.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from gaborflow.numerics.products import times
from gaborflow.numerics.simd import compiled
from gaborflow.rows import Rows
from gaborflow.search.distances import Metric, unit

BITS = 1024
WORDS = BITS // 64
ROWS_A_PERSON = 8  # a shortlist has a different person for every so many rows, at least
AHEAD = 4096  # bytes: the scan asks for codes so far ahead, so that it need not wait for memory
SAMPLE = 4096  # rows, whose mean is the centre

_TWICE_COSINE = 2 * np.cos(np.linspace(0, np.pi, BITS + 1, dtype=np.float32))  # by the bits that differ


@dataclass(frozen=True)
class Index:
    """Shortlists the rows that may be nearest a probe, for the caller to rank by their exact distances.

    It estimates L2. That orders unit vectors as cosine does, and is a stand-in for L1.
    """

    cosine: np.ndarray  # () whether vectors are first brought to unit length
    centre: np.ndarray  # (k,) the point that all the planes pass through
    normals: np.ndarray  # (k, BITS) of the planes
    codes: np.ndarray  # (N, WORDS) uint64
    lengths: np.ndarray  # (N,) float32, each row's distance from the centre

    @classmethod
    def build(cls, rows: Rows, metric: Metric) -> Self:
        """The index of at least one row, computed on the rows' engine."""
        random = np.random.default_rng(0)
        sample = rows.take(random.choice(len(rows), min(len(rows), SAMPLE), replace=False))
        centre = (unit(sample) if metric == "cosine" else sample).mean(axis=0).astype(np.float32)
        codes, lengths = np.empty((0, WORDS), np.uint64), np.empty(0, np.float32)
        return cls(np.array(metric == "cosine"), centre, _normals(rows.width, random), codes, lengths).adding(rows)

    def __len__(self) -> int:
        return len(self.codes)

    def fits(self, rows: Rows) -> bool:
        """Whether its arrays have the sizes for these rows. The compiled scan trusts them."""
        shapes = (self.centre.shape, self.normals.shape, self.codes.shape, self.lengths.shape)
        expected = ((rows.width,), (rows.width, BITS), (len(rows), WORDS), (len(rows),))
        return shapes == expected and self.codes.dtype == np.uint64

    @property
    def usual_count(self) -> int:
        """Candidates enough to hold the nearest row of nearly every probe that is near enough to be named."""
        return max(1024, len(self) // 1000)

    def adding(self, rows: Rows) -> Self:
        """A copy with these rows after its own. The planes stay where they are."""
        encoded = list(rows.map(partial(_encode, bool(self.cosine), self.centre, self.normals)))
        return replace(
            self,
            codes=np.concatenate([self.codes, *(codes for codes, _ in encoded)]),
            lengths=np.concatenate([self.lengths, *(lengths for _, lengths in encoded)]),
        )

    def keeping(self, numbers: np.ndarray) -> Self:
        """A copy with only these rows, numbered afresh in this order."""
        return replace(self, codes=self.codes[numbers], lengths=self.lengths[numbers])

    def candidates(self, probes: np.ndarray, count: int, people: np.ndarray | None = None) -> np.ndarray:
        """For (views, P, k) probes, the (P, count) rows that seem nearest any view, ascending. It has N at most.

        Given each row's person, numbered without gaps, nobody's many images can crowd out the next nearest people.
        """
        found = np.empty((probes.shape[1], min(count, len(self))), np.int64)
        by_probe = probes.swapaxes(0, 1).reshape(-1, probes.shape[2])
        codes, lengths = _encode(bool(self.cosine), self.centre, self.normals, by_probe)
        for n in range(len(found)):
            views = slice(n * len(probes), (n + 1) * len(probes))
            estimates = _estimates(codes[views], lengths[views], _read_only(self.codes), _read_only(self.lengths))
            found[n] = _least(estimates, count)
            if people is not None and len(np.unique(people[found[n]])) < count // ROWS_A_PERSON:
                best = _best_of_each(estimates, _read_only(people))
                estimates[best[_least(estimates[best], count // ROWS_A_PERSON)]] = -np.inf
                found[n] = _least(estimates, count)
        return found


def _least(values: np.ndarray, count: int) -> np.ndarray:
    """Where the `count` least values are, ascending."""
    if count >= len(values):
        return np.arange(len(values))
    bound = np.partition(values[:: max(1, len(values) // (64 * count + 1))], count)[count]  # a sample's is no lower
    within = np.flatnonzero(~(values > bound))
    return np.sort(within[np.argpartition(values[within], count)[:count]])


def _normals(width: int, random: np.random.Generator) -> np.ndarray:
    """(width, BITS) random directions, as near to perpendicular as so many can be, which lowers the error."""
    frame = np.linalg.qr(random.standard_normal((max(width, BITS), min(width, BITS)), np.float32))[0]
    return np.ascontiguousarray(frame if width >= BITS else frame.T)


def _encode(cosine: bool, centre: np.ndarray, normals: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.asarray((unit(rows) if cosine else rows) - centre, np.float32)
    return np.packbits(times(offsets, normals) > 0, axis=1).view(np.uint64), np.sqrt(np.vecdot(offsets, offsets))


def _read_only(array: np.ndarray) -> np.ndarray:
    """So that one compiled scan serves both a new index and one mapped from a file."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _define_hamming(_: Any, *kinds: Any) -> Any:
    """In vector instructions. Left to itself, the compiler counts one word at a time."""
    code = ir.VectorType(ir.IntType(64), WORDS)

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        def call(name: str, result: Any, *operands: Any) -> Any:
            function = ir.FunctionType(result, [operand.type for operand in operands])
            return builder.call(cgutils.get_or_insert_function(builder.module, function, name), operands)

        def address(kind: Any, array: Any, row: Any) -> Any:
            start = builder.bitcast(context.make_array(kind)(context, builder, array).data, code.as_pointer())
            return builder.gep(start, [row])

        first, i, second, j = cgutils.unpack_tuple(builder, packed[0])
        row, other = address(kinds[0], first, i), address(kinds[2], second, j)
        for offset in range(AHEAD, AHEAD + 8 * WORDS, 64):
            line = builder.gep(builder.bitcast(row, cgutils.voidptr_t), [cgutils.intp_t(offset)])
            call("llvm.prefetch.p0", ir.VoidType(), line, *map(cgutils.int32_t, (0, 3, 1)))  # read, keep, data
        differing = builder.xor(builder.load(row, align=1), builder.load(other, align=1))
        counts = call(f"llvm.ctpop.v{WORDS}i64", code, differing)
        return call(f"llvm.vector.reduce.add.v{WORDS}i64", code.element, counts)

    return types.uint64(types.StarArgTuple.from_types(kinds)), generate


_hamming: Any = intrinsic(_define_hamming)  # _hamming(codes, i, others, j): the bits in which two rows differ


@compiled
def _estimates(view_codes: np.ndarray, view_lengths: np.ndarray, codes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each row's estimated squared distance from the nearest view of one probe."""
    estimates = np.empty(len(codes), np.float32)
    for row in range(len(codes)):
        least = np.float32(np.inf)
        for view in range(len(view_codes)):
            a, b = view_lengths[view], lengths[row]
            least = min(least, a * a + b * b - a * b * _TWICE_COSINE[_hamming(codes, row, view_codes, view)])
        estimates[row] = least
    return estimates


@compiled
def _best_of_each(estimates: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Each person's row with the least estimate."""
    rows = np.zeros(people.max() + 1, np.int64)
    least = np.full(len(rows), np.inf, np.float32)
    for row, person in enumerate(people):
        if estimates[row] < least[person]:
            rows[person], least[person] = row, estimates[row]
    return rows
