"""A Numba type for a few numbers side by side in vector registers, with the arithmetic of a float.

Numba vectorises only plain inner loops. With `Lanes`, a kernel reads as code for one row or one matrix, keeps its sums
in registers, and does `WIDTH` of them at once.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba.extending
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from ppl.numerics.kernels.compile import kernel, vector_width

intrinsic: Callable[[Any], Any] = numba.extending.intrinsic

WIDTH = vector_width()
"""The numbers in one `Lanes`."""

FLOATS, INTEGERS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(64), WIDTH)


class LanesType(types.Type):
    pass


LANES = LanesType("Lanes")


@register_model(LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)  # type: ignore[no-untyped-call]


def _spread(builder: Any, value: Any, kind: Any = FLOATS) -> Any:
    if value.type == kind:
        return value
    first = builder.insert_element(kind(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, arguments, **flags)


def _define(function: Callable[..., Any], count: int, build: Callable[..., Any], result: Any = LANES) -> None:
    """Let a function take `Lanes`. A float beside them stands for itself in each."""

    def typer(*kinds: Any) -> Any:
        return result if LANES in kinds and set(kinds) <= {LANES, types.float64} else None

    def lowered(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *(_spread(builder, value) for value in values))

    type_callable(function)(lambda context: (lambda x: typer(x)) if count == 1 else (lambda x, y: typer(x, y)))
    for kinds in [(LANES,)] if count == 1 else [(LANES, LANES), (LANES, types.float64), (types.float64, LANES)]:
        lower_builtin(function, *kinds)(lowered)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, x, y: getattr(builder, instruction)(x, y, flags=["contract"])


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), 2, _arithmetic(_instruction))
    _define(getattr(operator, f"i{_name}"), 2, _arithmetic(_instruction))
_define(max, 2, lambda builder, x, y: builder.select(builder.fcmp_ordered(">", y, x), y, x))
_define(operator.gt, 2, lambda builder, x, y: builder.uitofp(builder.fcmp_ordered(">", x, y), FLOATS))
_define(np.rint, 1, lambda builder, x: _call(builder, "rint", FLOATS, x))
_define(math.sqrt, 1, lambda builder, x: _call(builder, "sqrt", FLOATS, x))
_define(
    sum,
    1,
    lambda builder, x: _call(builder, "vector.reduce.fadd", FLOATS.element, FLOATS.element(0), x, fastmath=["reassoc"]),
    types.float64,
)


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    return LANES(types.float64), lambda context, builder, signature, values: _spread(builder, values[0])


@intrinsic
def two_to(typing: Any, whole: Any) -> Any:
    """2 to the power of a float or `Lanes` that is whole and above -1023, written straight into the exponent's bits."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        short, long = (ir.VectorType(ir.IntType(n), WIDTH) if whole == LANES else ir.IntType(n) for n in (32, 64))
        exponent = builder.add(builder.sext(builder.fptosi(values[0], short), long), long(1023))
        return builder.bitcast(builder.shl(exponent, long(52)), values[0].type)

    return whole(whole), build


def _place(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any]:
    """The address of an entry, and which of the lanes that start there lie within the last axis."""
    kind, subscripts = signature.args[:2]
    array = context.make_array(kind)(context, builder, values[0])
    given = zip(cgutils.unpack_tuple(builder, values[1]), subscripts, strict=True)
    at = [context.cast(builder, value, each, types.intp) for value, each in given]
    left = _spread(builder, builder.sub(builder.extract_value(array.shape, kind.ndim - 1), at[-1]), INTEGERS)
    address = builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, at), FLOATS.as_pointer())
    return address, builder.icmp_signed("<", INTEGERS(list(range(WIDTH))), left)


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """The entries from `array[at]` on, along a contiguous last axis that has room for them all."""

    def build(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_place(context, builder, *call)[0], align=8)

    return LANES(array, at), build


@intrinsic
def load_rest(typing: Any, array: Any, at: Any) -> Any:
    """The entries from `array[at]` on, with 0 for those past the end of its last axis."""

    def build(context: Any, builder: Any, *call: Any) -> Any:
        address, within = _place(context, builder, *call)
        return _call(builder, "masked.load", FLOATS, address, ir.IntType(32)(8), within, FLOATS(None))

    return LANES(array, at), build


@intrinsic
def store(typing: Any, array: Any, at: Any, lanes: Any) -> Any:
    """Write lanes from `array[at]` on, as many as its last axis has room for."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, within = _place(context, builder, signature, values)
        _call(builder, "masked.store", ir.VoidType(), values[2], address, ir.IntType(32)(8), within)
        return context.get_dummy_value()

    return types.none(array, at, LANES), build


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Ask for the cache lines of the lanes from `array[at]` on, without waiting for them."""

    def build(context: Any, builder: Any, *call: Any) -> Any:
        address, word = builder.bitcast(_place(context, builder, *call)[0], cgutils.voidptr_t), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        for offset in range(0, 8 * WIDTH, 64):
            builder.call(function, [builder.gep(address, [word(offset)]), word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.none(array, at), build


@kernel
def room(rows: int, columns: int, value: float) -> Any:
    """A table whose lanes never straddle two cache lines, which would halve the speed of loads."""
    flat = np.full(rows * columns + 8, value)
    start = -(np.intp(flat.ctypes.data) // 8) % 8
    return flat[start : start + rows * columns].reshape(rows, columns)


@kernel
def four_from(first: int, last: int) -> tuple[np.uintp, ...]:
    """Give four subscripts in a row, none past the `last`. Unsigned ones need no check for wrapping round."""
    second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    return np.uintp(first), np.uintp(second), np.uintp(third), np.uintp(fourth)
