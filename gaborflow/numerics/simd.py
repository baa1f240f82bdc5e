"""Vectors of float32 and of 16-bit words for Numba, and the register-blocked matrix product built from them.

The bank's products are too small for BLAS to reach its pace, and BLAS cannot take a modulus before it
stores. Each sum here also runs in one fixed order, so an image's features do not depend on its batch,
on the thread count, or on which other outputs were asked for.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

_TRIPLE, _PROCESSOR, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
"""The floats in one vector register of the processor that Numba compiles for, which need not be this one."""
WORDS = max(2 * LANES, 16)
"""The 16-bit integers in one vector, which is never too short for a table of 256 bits."""

_BUILD = hashlib.sha256(f"{_TRIPLE} {_PROCESSOR} {_FEATURES}".encode() + Path(__file__).read_bytes()).hexdigest()[:12]

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}  # a wrapper takes time to compile

_INT = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)
_SHORTS = ir.VectorType(ir.IntType(16), WORDS)


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first call, without the GIL, and keep the machine code wherever a cache is writable."""
    # Numba names its cache files after the function. With one name for all processors, two machines that compile at
    # once into a shared installation could swap their code. Nor would Numba notice a change to this file.
    function.__qualname__ += f"_{_BUILD}"
    options |= _OPTIONS | {"nogil": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the installation nor the home folder is writable
        return numba.njit(function, **options)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile into its callers. Python may not call it. It may not allocate, and so counts no references."""
    options: dict[str, Any] = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True}
    return numba.njit(function, **_OPTIONS, **options)


class _Vector(types.Type):
    pass


_VECTOR, _WORD_VECTOR = _Vector("float32 vector"), _Vector("int16 vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _VECTOR else _SHORTS)


def _instruction(result: Any, emit: Callable[..., Any]) -> Any:
    """Make a Numba function of `emit(builder, *operands)`. An operand (array, row, column) is an address."""

    def operand(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if not isinstance(value.type, ir.BaseStructType):
            return value
        array, *index = cgutils.unpack_tuple(builder, value)
        view = context.make_array(kind[0])(context, builder, array)
        return cgutils.get_item_pointer(context, builder, kind[0], view, index)

    def define(_: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            pairs = zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True)
            value = emit(builder, *(operand(context, builder, *pair) for pair in pairs))
            return context.get_dummy_value() if result is types.none else value

        return result(types.StarArgTuple.from_types(kinds)), generate

    return intrinsic(define)


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _repeat(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, _INT(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, lanes)(None))


def _arithmetic(name: str) -> Any:
    return _instruction(_VECTOR, lambda b, *operands: _call(b, f"llvm.{name}.v{LANES}f32", _FLOATS, *operands))


def _load(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _INTS(list(range(LANES))), _repeat(builder, builder.trunc(count, _INT)))


def _load_some(builder: Any, address: Any, count: Any) -> Any:
    pointer, mask = builder.bitcast(address, _FLOATS.as_pointer()), _first_lanes(builder, count)
    return _call(builder, f"llvm.masked.load.v{LANES}f32.p0", _FLOATS, pointer, _INT(4), mask, _FLOATS(None))


def _store(builder: Any, address: Any, vector: Any, count: Any) -> None:
    pointer = builder.bitcast(address, _FLOATS.as_pointer())
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(vector, pointer, align=4)
        with part:
            mask = _first_lanes(builder, count)
            _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), vector, pointer, _INT(4), mask)


def _pick(builder: Any, vector: Any, lanes: Any) -> Any:
    """LLVM has no shuffle by variable lanes. It often makes one instruction of the loop, but not for floats."""
    if vector.type == _FLOATS and "+avx2" in _FEATURES:
        name = "avx512.permvar.sf.512" if LANES == 16 else "avx2.permps"
        return _call(builder, f"llvm.x86.{name}", _FLOATS, vector, lanes)
    out = vector
    for lane in map(_INT, range(vector.type.count)):
        out = builder.insert_element(out, builder.extract_element(vector, builder.extract_element(lanes, lane)), lane)
    return out


def _transpose(builder: Any, source: Any, source_width: Any, target: Any, target_width: Any) -> None:
    """Interleaving the upper rows with the lower, log₂ LANES times over, transposes them."""
    rows = [
        _load(builder, builder.gep(source, [builder.mul(source_width, source_width.type(n))])) for n in range(LANES)
    ]
    middle = LANES // 2
    halves = [_INTS([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for start in (0, middle)]
    for _ in range(middle.bit_length()):
        rows = [builder.shuffle_vector(rows[n], rows[n + middle], half) for n in range(middle) for half in halves]
    for n, row in enumerate(rows):
        address = builder.gep(target, [builder.mul(target_width, target_width.type(n))])
        builder.store(row, builder.bitcast(address, _FLOATS.as_pointer()), align=4)


def _positive(builder: Any, vector: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", vector, _FLOATS(None)), vector, _FLOATS(None))


def _total(builder: Any, vector: Any) -> Any:
    for half in (LANES >> step for step in range(1, LANES.bit_length())):
        partners = _INTS([lane ^ half for lane in range(LANES)])
        vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, partners))
    return builder.extract_element(vector, _INT(0))


zero = _instruction(_VECTOR, lambda _: _FLOATS(None))
load = _instruction(_VECTOR, _load)  # load((array, row, column)): the LANES values that start there
load_some = _instruction(_VECTOR, _load_some)  # load_some((array, row, column), count): zeros after count lanes
lane_numbers = _instruction(_VECTOR, lambda _: _FLOATS(list(range(LANES))))
splat = _instruction(_VECTOR, lambda b, address: _repeat(b, b.load(address)))  # one value in every lane
repeat = _instruction(_VECTOR, _repeat)  # the same, of a float32
store = _instruction(types.none, _store)  # store((array, row, column), vector, count): at most count lanes
add = _instruction(_VECTOR, lambda b, x, y: b.fadd(x, y))
sub = _instruction(_VECTOR, lambda b, x, y: b.fsub(x, y))
mul = _instruction(_VECTOR, lambda b, x, y: b.fmul(x, y))
fma = _arithmetic("fmuladd")  # fma(x, y, z) = x·y + z
sqrt = _arithmetic("sqrt")
fabs = _arithmetic("fabs")
floor = _arithmetic("floor")
positive = _instruction(_VECTOR, _positive)  # max(x, 0)
pick = _instruction(_VECTOR, lambda b, x, lanes: _pick(b, x, b.fptosi(lanes, _INTS)))  # x[lanes], each below LANES
total = _instruction(types.float32, _total)  # the sum of the lanes
transpose = _instruction(types.none, _transpose)  # LANES × LANES values: transpose(from, its width, to, its width)


def _load_words(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, _SHORTS.as_pointer()), align=2)


def _store_words(builder: Any, address: Any, words: Any) -> None:
    builder.store(words, builder.bitcast(address, _SHORTS.as_pointer()), align=2)


def _in_set(builder: Any, words: Any, bits: Any) -> Any:
    chosen = _pick(builder, bits, builder.lshr(words, _SHORTS(4)))
    return builder.ashr(builder.shl(chosen, builder.and_(words, _SHORTS(15))), _SHORTS(15))


def _any_word(builder: Any, truths: Any) -> Any:
    signs = builder.bitcast(builder.icmp_signed("<", truths, _SHORTS(None)), ir.IntType(WORDS))
    return builder.icmp_unsigned("!=", signs, signs.type(0))


# Words are int16, and their sums wrap around. A truth is −1, which has every bit set, or 0.
load_words = _instruction(_WORD_VECTOR, _load_words)
store_words = _instruction(types.none, _store_words)
repeat_word = _instruction(_WORD_VECTOR, lambda b, value: _repeat(b, b.trunc(value, _SHORTS.element), WORDS))
word_numbers = _instruction(_WORD_VECTOR, lambda _: _SHORTS(list(range(WORDS))))
add_words = _instruction(_WORD_VECTOR, lambda b, x, y: b.add(x, y))
sub_words = _instruction(_WORD_VECTOR, lambda b, x, y: b.sub(x, y))
and_words = _instruction(_WORD_VECTOR, lambda b, x, y: b.and_(x, y))
or_words = _instruction(_WORD_VECTOR, lambda b, x, y: b.or_(x, y))
at_least = _instruction(_WORD_VECTOR, lambda b, x, y: b.sext(b.icmp_signed(">=", x, y), _SHORTS))
in_set = _instruction(_WORD_VECTOR, _in_set)  # in_set(x, bits): bit x of 16 words, each read from its top. x < 256
any_word = _instruction(types.boolean, _any_word)


@compiled
def scratch(rows: int, columns: int) -> np.ndarray:
    """Uninitialised float32 (rows, columns) that starts on a cache line, so that no vector spans two."""
    memory = np.empty(rows * columns + 16, np.float32)
    start = (-np.int64(memory.ctypes.data) % 64) // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


@inlined
def mean_of(values: np.ndarray) -> float:
    """Of a contiguous row of float32."""
    whole = 0.0
    for start in range(0, len(values), 16 * LANES):  # a long sum would lose too much in float32
        sums = zero()
        for i in range(start, min(start + 16 * LANES, len(values)), LANES):
            sums = add(sums, load_some((values, i), len(values) - i))
        whole += total(sums)
    return whole / len(values)


@inlined
def block(a: np.ndarray, row: int, b: np.ndarray, column: int) -> Any:
    """Four rows by two vectors of a @ b, as four (left, right) pairs. Rows past the end repeat the last."""
    last = len(a) - 1
    i0, i1, i2, i3 = row, min(row + 1, last), min(row + 2, last), min(row + 3, last)
    l0 = l1 = l2 = l3 = r0 = r1 = r2 = r3 = zero()
    for k in range(a.shape[1]):
        left, right = load((b, k, column)), load((b, k, column + LANES))
        a0, a1, a2, a3 = splat((a, i0, k)), splat((a, i1, k)), splat((a, i2, k)), splat((a, i3, k))
        l0, r0 = fma(a0, left, l0), fma(a0, right, r0)
        l1, r1 = fma(a1, left, l1), fma(a1, right, r1)
        l2, r2 = fma(a2, left, l2), fma(a2, right, r2)
        l3, r3 = fma(a3, left, l3), fma(a3, right, r3)
    return (l0, r0), (l1, r1), (l2, r2), (l3, r3)


@inlined
def product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a @ b, for float32 matrices of any shape. It suits a small b, which it reads where it lies."""
    height, width = len(a), b.shape[1]
    for j in range(0, width, LANES):
        for i in range(0, height, 4):
            i1, i2, i3 = min(i + 1, height - 1), min(i + 2, height - 1), min(i + 3, height - 1)
            s0 = s1 = s2 = s3 = zero()
            for k in range(len(b)):
                row = load_some((b, k, j), width - j)
                s0, s1 = fma(splat((a, i, k)), row, s0), fma(splat((a, i1, k)), row, s1)
                s2, s3 = fma(splat((a, i2, k)), row, s2), fma(splat((a, i3, k)), row, s3)
            store((out, i, j), s0, width - j)
            store((out, i1, j), s1, width - j)
            store((out, i2, j), s2, width - j)
            store((out, i3, j), s3, width - j)


@compiled
def separable(rows: np.ndarray, planes: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """rows @ plane @ columns for each plane: (p, h), (n, h, w) and (w, q) give (n, p, q). `rows` is best banded."""
    count, _, width = planes.shape
    half, bands = np.empty((len(rows), width), np.float32), np.empty((len(rows), 2), np.int64)
    out = np.empty((count, len(rows), columns.shape[1]), np.float32)
    for i in range(len(rows)):
        first, end = 0, rows.shape[1]
        while first < end and rows[i, first] == 0:
            first += 1
        while first < end and rows[i, end - 1] == 0:
            end -= 1
        bands[i, 0], bands[i, 1] = first, end
    for n in range(count):
        for i in range(len(rows)):
            for j in range(0, width, LANES):
                value = zero()
                for k in range(bands[i, 0], bands[i, 1]):
                    value = fma(splat((rows, i, k)), load_some((planes, n, k, j), width - j), value)
                store((half, i, j), value, width - j)
        product(half, columns, out[n])
    return out
