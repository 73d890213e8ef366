"""Functions that work element by element. docs/accuracy.md has the bounds of the maths."""

from typing import overload

from ..tensor import type_name
from .indices import Condition, Index, IndexLike, condition_handle, index_handle, on_indices
from .tracing import call, wrong_type
from .values import Tile, TileLike, elementwise, number, operand, tile_handle


def abs(x: TileLike) -> Tile:
    """The magnitude of a float or an integer."""
    return elementwise("abs", x)


def sqrt(x: TileLike) -> Tile:
    """The square root of a float."""
    return elementwise("sqrt", x)


def rsqrt(x: TileLike) -> Tile:
    """1 / sqrt(x), within 2 ULP."""
    return elementwise("rsqrt", x)


def round(x: TileLike) -> Tile:
    """To the nearest whole float; ties go to even."""
    return elementwise("round", x)


def floor(x: TileLike) -> Tile:
    """Down to a whole float."""
    return elementwise("floor", x)


def ceil(x: TileLike) -> Tile:
    """Up to a whole float."""
    return elementwise("ceil", x)


def trunc(x: TileLike) -> Tile:
    """Towards zero, to a whole float."""
    return elementwise("trunc", x)


def is_nan(x: TileLike) -> Tile:
    """A mask of the floats that are NaN."""
    return elementwise("is_nan", x)


def exp(x: TileLike) -> Tile:
    """Within 2 ULP."""
    return elementwise("exp", x)


def log(x: TileLike) -> Tile:
    """The natural logarithm, within 2 ULP."""
    return elementwise("log", x)


def exp2(x: TileLike) -> Tile:
    """Of f32. Within 2 ULP, and exact for an integer."""
    return elementwise("exp2", x)


def log2(x: TileLike) -> Tile:
    """Of f32. Within 2 ULP, and exact for a power of two."""
    return elementwise("log2", x)


def sin(x: TileLike) -> Tile:
    """Of f32. Within 4 ULP for every finite angle."""
    return elementwise("sin", x)


def cos(x: TileLike) -> Tile:
    """Of f32. Beside the sine of the same tile it costs little."""
    return elementwise("cos", x)


def erf(x: TileLike) -> Tile:
    """Of f32. Within 2 ULP."""
    return elementwise("erf", x)


def tanh(x: TileLike) -> Tile:
    """Within 4 ULP."""
    return elementwise("tanh", x)


def logistic(x: TileLike) -> Tile:
    """1 / (1 + exp(-x)), within 4 ULP."""
    return elementwise("logistic", x)


def gelu_erf(x: TileLike) -> Tile:
    """x times the normal distribution function of x."""
    return elementwise("gelu_erf", x)


def gelu_tanh(x: TileLike) -> Tile:
    """x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))"""
    return elementwise("gelu_tanh", x)


def mish(x: TileLike) -> Tile:
    """x * tanh(log(1 + exp(x)))"""
    return elementwise("mish", x)


def to_float(x: TileLike) -> Tile:
    """The nearest f32."""
    return elementwise("to_float", x)


def to_int(x: TileLike) -> Tile:
    """f32 to s32, or f64 to s64; ties go to even. NaN and values above the range give any result."""
    return elementwise("to_int", x)


def bitcast(x: TileLike) -> Tile:
    """A float's bits as the signed integer of its width, or an integer's as the float."""
    return elementwise("bitcast", x)


def pow(x: TileLike, exponent: float) -> Tile:
    """As C's, for an exponent that is a Python number. Within 4 ULP."""
    return Tile(call("pow", operand(x), number(exponent, "an exponent")))


def elu(x: TileLike, alpha: float = 1) -> Tile:
    """x if x > 0 else alpha * (exp(x) - 1)"""
    return Tile(call("elu", operand(x), number(alpha, "alpha")))


def swish(x: TileLike, alpha: float = 1) -> Tile:
    """x * logistic(alpha * x)"""
    return Tile(call("swish", operand(x), number(alpha, "alpha")))


def soft_relu(x: TileLike, alpha: float = 1) -> Tile:
    """log(1 + exp(alpha * x)) / alpha"""
    return Tile(call("soft_relu", operand(x), number(alpha, "alpha")))


def fma(a: TileLike, b: TileLike, c: TileLike) -> Tile:
    """a * b + c, with one rounding. Operators are never fused."""
    return elementwise("fma", a, b, c)


def clamp(x: TileLike, low: TileLike, high: TileLike) -> Tile:
    """minimum(maximum(x, low), high)"""
    return elementwise("clamp", x, low, high)


def shift_right_unsigned(x: TileLike, bits: TileLike) -> Tile:
    """Shifts in zeros, where `>>` keeps the sign."""
    return elementwise("shift_right_unsigned", x, bits)


def truncated_div(a: TileLike, b: TileLike) -> Tile:
    """C's quotient of s32, which is cheaper than `//`: towards zero, and 0 if the divisor is."""
    quotient = elementwise("/", a, b)
    if quotient.type != "s32":
        raise wrong_type(f"truncated_div does not take {quotient.type} tiles")
    return quotient


def truncated_rem(a: TileLike, b: TileLike) -> Tile:
    """C's remainder of s32, which has the sign of `a`."""
    return elementwise("%", a, b)


@overload
def minimum(a: Index, b: IndexLike) -> Index: ...
@overload
def minimum(a: int, b: Index) -> Index: ...
@overload
def minimum(a: TileLike, b: TileLike) -> Tile: ...
def minimum(a: TileLike | Index, b: TileLike | Index) -> Tile | Index:
    """The smaller of two indices, or of each pair of elements. It propagates NaN."""
    if isinstance(a, Index) or isinstance(b, Index):
        return Index(on_indices("min", a, b))
    return elementwise("min", a, b)


@overload
def maximum(a: Index, b: IndexLike) -> Index: ...
@overload
def maximum(a: int, b: Index) -> Index: ...
@overload
def maximum(a: TileLike, b: TileLike) -> Tile: ...
def maximum(a: TileLike | Index, b: TileLike | Index) -> Tile | Index:
    """The larger of two indices, or of each pair of elements. It propagates NaN."""
    if isinstance(a, Index) or isinstance(b, Index):
        return Index(on_indices("max", a, b))
    return elementwise("max", a, b)


@overload
def select(test: Tile, a: TileLike, b: TileLike) -> Tile: ...
@overload
def select(test: Condition, a: IndexLike, b: IndexLike) -> Index: ...
def select(test: Tile | Condition, a: TileLike | Index, b: TileLike | Index) -> Tile | Index:
    """`a` where the test holds, else `b`. A mask chooses elements, f32 for two numbers; a condition, an index."""
    if isinstance(test, Condition):
        return Index(call("index select", condition_handle(test), index_handle(a), index_handle(b)))
    return elementwise("select", test, a, b)


def cast(x: TileLike, type: object) -> Tile:
    """The value that the type would hold, as C converts, in the kind of tile that it loads as. A mask is 1 or 0.

    `type` is one of Kiln's names, such as "bf16", or a dtype.
    """
    return Tile(call("cast", operand(x), type_name(type)))


def saturating_cast(x: TileLike, type: object) -> Tile:
    """As `cast`, but gives the nearest value that the type has, and a finite one."""
    return Tile(call("saturating_cast", operand(x), type_name(type)))


def to_tile(value: IndexLike | Condition) -> Tile:
    """An index's low 32 bits as a 1x1 s32, or a condition as a 1x1 mask."""
    return Tile(call("to_tile", condition_handle(value) if isinstance(value, Condition) else index_handle(value)))


def to_index(x: Tile) -> Index:
    """A 1x1 s32 as an index."""
    return Index(call("to_index", tile_handle(x)))


def to_condition(mask: Tile) -> Condition:
    """A 1x1 mask as a condition."""
    return Condition(call("to_condition", tile_handle(mask)))
