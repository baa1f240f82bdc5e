"""Vectors of float32 for Numba, and the register-blocked matrix product built from them.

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

_BUILD = hashlib.sha256(f"{_TRIPLE} {_PROCESSOR} {_FEATURES}".encode() + Path(__file__).read_bytes()).hexdigest()[:12]

_INT = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first call, without the GIL, and keep the machine code wherever a cache is writable."""
    # Numba names its cache files after the function. With one name for all processors, two machines that compile at
    # once into a shared installation could swap their code. Nor would Numba notice a change to this file.
    function.__qualname__ += f"_{_BUILD}"
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the installation nor the home folder is writable
        return numba.njit(function, **options)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile into its callers. It may not allocate, and so needs no reference counting."""
    options: dict[str, Any] = {"forceinline": True, "_nrt": False}
    return numba.njit(function, **options)


class _Vector(types.Type):
    pass


_VECTOR = _Vector("float32 vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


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


def _repeat(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _INT(0))
    return builder.shuffle_vector(vector, vector, _INTS(None))


def _arithmetic(name: str) -> Any:
    return _instruction(_VECTOR, lambda b, *operands: _call(b, f"llvm.{name}.v{LANES}f32", _FLOATS, *operands))


def _load(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)


def _store(builder: Any, address: Any, vector: Any, count: Any) -> None:
    pointer = builder.bitcast(address, _FLOATS.as_pointer())
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(vector, pointer, align=4)
        with part:
            mask = builder.icmp_signed("<", _INTS(list(range(LANES))), _repeat(builder, builder.trunc(count, _INT)))
            _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), vector, pointer, _INT(4), mask)


def _total(builder: Any, vector: Any) -> Any:
    for half in (LANES >> step for step in range(1, LANES.bit_length())):
        partners = _INTS([lane ^ half for lane in range(LANES)])
        vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, partners))
    return builder.extract_element(vector, _INT(0))


zero = _instruction(_VECTOR, lambda _: _FLOATS(None))
load = _instruction(_VECTOR, _load)  # load((array, row, column)): the LANES values that start there
splat = _instruction(_VECTOR, lambda b, address: _repeat(b, b.load(address)))  # one value in every lane
repeat = _instruction(_VECTOR, _repeat)  # the same, of a float32
store = _instruction(types.none, _store)  # store((array, row, column), vector, count): at most count lanes
add = _instruction(_VECTOR, lambda b, x, y: b.fadd(x, y))
sub = _instruction(_VECTOR, lambda b, x, y: b.fsub(x, y))
mul = _instruction(_VECTOR, lambda b, x, y: b.fmul(x, y))
fma = _arithmetic("fmuladd")  # fma(x, y, z) = x·y + z
sqrt = _arithmetic("sqrt")
fabs = _arithmetic("fabs")
total = _instruction(types.float32, _total)  # the sum of the lanes


@compiled
def scratch(rows: int, columns: int) -> np.ndarray:
    """Uninitialised float32 (rows, columns) that starts on a cache line, so that no vector spans two."""
    memory = np.empty(rows * columns + 16, np.float32)
    start = (-np.int64(memory.ctypes.data) % 64) // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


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


@compiled
def product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a @ b, for C-ordered float32 matrices of any shape."""
    height, width = len(a), b.shape[1]
    panel = scratch(len(b), 2 * LANES)
    for j in range(0, width, 2 * LANES):
        for k in range(len(b)):
            for x in (0, LANES):
                if width - j - x >= LANES:
                    store((panel, k, x), load((b, k, j + x)), LANES)
                else:
                    store((panel, k, x), zero(), LANES)
                    for lane in range(width - j - x):
                        panel[k, x + lane] = b[k, j + x + lane]
        for i in range(0, height, 4):
            pairs = block(a, i, panel, 0)
            for n in range(4):
                if i + n < height:
                    store((out, i + n, j), pairs[n][0], width - j)
                    store((out, i + n, j + LANES), pairs[n][1], width - j - LANES)


@compiled
def separable(rows: np.ndarray, planes: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """rows @ plane @ columns for each plane: (p, h), (n, h, w) and (w, q) give (n, p, q). `rows` is best banded."""
    count, _, width = planes.shape
    half, whole = np.empty((count, len(rows), width), np.float32), width - width % LANES
    bands = [np.flatnonzero(row) for row in rows]
    for n in range(count):
        for i, band in enumerate(bands):
            for j in range(0, whole, LANES):
                value = zero()
                for k in band:
                    value = fma(splat((rows, i, k)), load((planes, n, k, j)), value)
                store((half, n, i, j), value, LANES)
            for j in range(whole, width):
                value = zero()
                for k in band:
                    value = fma(splat((rows, i, k)), splat((planes, n, k, j)), value)
                store((half, n, i, j), value, 1)
    out = np.empty((count * len(rows), columns.shape[1]), np.float32)
    product(half.reshape(-1, width), columns, out)
    return out.reshape(count, len(rows), -1)
