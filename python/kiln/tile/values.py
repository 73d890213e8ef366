"""Tiles, and their operators."""

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy

from . import _native
from .indices import Condition, Traced
from .tracing import call, record, wrong_type, wrong_value

Shape: TypeAlias = tuple[int, int]


def _operator(operation: str, reflected: bool = False) -> Callable[["Tile", "TileLike"], "Tile"]:
    def method(a: "Tile", b: "TileLike") -> "Tile":
        return elementwise(operation, b, a) if reflected else elementwise(operation, a, b)

    return method


class Tile(Traced):
    """An immutable matrix in registers, of "f32", "f64", "s32", "s64", "u64" or "mask".

    Operands broadcast, and a Python number takes the type of the tile beside it; tiles of two types do not mix.
    Comparisons give masks. `/` and `**` are for floats; `//` and `%` are for s32, and round down as Python's do.
    """

    __slots__ = ("_handle",)

    def __init__(self, handle: _native.Tile) -> None:
        self._handle = handle

    @property
    def type(self) -> str:
        """The name of what it holds."""
        return str(call("type", self._handle))

    @property
    def shape(self) -> Shape:
        """Its rows and columns. The tiles of a post-op have none."""
        rows, columns = call("shape", self._handle)
        return rows, columns

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", reflected=True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", reflected=True)
    __and__ = __rand__ = _operator("&")
    __or__ = __ror__ = _operator("|")
    __xor__ = __rxor__ = _operator("^")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]

    def __pos__(self) -> "Tile":
        return self

    def __neg__(self) -> "Tile":
        return elementwise("negate", self)

    def __abs__(self) -> "Tile":
        return elementwise("abs", self)

    def __invert__(self) -> "Tile":
        return elementwise("~", self)

    def __truediv__(self, other: "TileLike") -> "Tile":
        return elementwise("/", self._as_float("/"), other)

    def __rtruediv__(self, other: float) -> "Tile":
        return elementwise("/", other, self._as_float("/"))

    def __floordiv__(self, other: "TileLike") -> "Tile":
        return _divide_down(self, other)[0]

    def __rfloordiv__(self, other: int) -> "Tile":
        return _divide_down(other, self)[0]

    def __mod__(self, other: "TileLike") -> "Tile":
        return _divide_down(self, other)[1]

    def __rmod__(self, other: int) -> "Tile":
        return _divide_down(other, self)[1]

    def __pow__(self, exponent: float) -> "Tile":
        return Tile(call("pow", self._handle, number(exponent, "an exponent")))

    def __rpow__(self, base: float) -> "Tile":
        """exp(log(base) * self), whose error grows with that product."""
        if not 0 < number(base, "a base") < math.inf:
            raise wrong_value(f"the base of a tile's power is {base}; it must be positive and finite")
        if base == 2 and self.type == "f32":
            return elementwise("exp2", self)
        return elementwise("exp", self._as_float("**") * math.log(base))

    def __matmul__(self, other: "Tile") -> "Tile":
        return Tile(call("dot", self._handle, tile_handle(other), 0.0, 0))

    def __getitem__(self, at: int | slice | tuple[int | slice, int | slice]) -> "Tile":
        """A part, at Python's ints or slices. It stays a matrix: `x[0]` has one row."""
        (row, rows), (column, columns) = map(_span, _pair(at), self.shape)
        return Tile(call("part", self._handle, row, column, rows, columns))

    def with_part(self, row: int, column: int, part: "Tile") -> "Tile":
        """This tile, with the rectangle that starts there replaced."""
        return Tile(call("with_part", self._handle, integer(row), integer(column), tile_handle(part)))

    @property
    def T(self) -> "Tile":  # noqa: N802
        """The transpose."""
        return Tile(call("transpose", self._handle))

    def sum(self, axis: int) -> "Tile":
        """Axis 0 leaves one row, and axis 1 one column. The order of a float sum depends on the device."""
        return Tile(call("sum", self._handle, tile_axis(axis)))

    def product(self, axis: int) -> "Tile":
        """As `sum`."""
        return Tile(call("product", self._handle, tile_axis(axis)))

    def max(self, axis: int) -> "Tile":
        """As `sum`. It propagates NaN."""
        return Tile(call("maximum", self._handle, tile_axis(axis)))

    def min(self, axis: int) -> "Tile":
        """As `sum`. It propagates NaN."""
        return Tile(call("minimum", self._handle, tile_axis(axis)))

    def any(self) -> Condition:
        """Whether any element of a mask holds."""
        return Condition(call("any", self._handle))

    def all(self) -> Condition:
        """Whether every element of a mask holds."""
        return Condition(call("all", self._handle))

    def _as_float(self, symbol: str) -> "Tile":
        if self.type not in ("f32", "f64"):
            raise wrong_type(f"{symbol} does not take {self.type} tiles; use to_float first, or // to divide integers")
        return self


TileLike: TypeAlias = Tile | float


def _divide_down(a: TileLike, b: TileLike) -> tuple[Tile, Tile]:
    remainder, quotient = elementwise("%", a, b), elementwise("/", a, b)
    rounded_up = ((remainder < 0) & (b > 0)) | ((remainder > 0) & (b < 0))
    return (
        elementwise("select", rounded_up, quotient - 1, quotient),
        elementwise("select", rounded_up, remainder + b, remainder),
    )


def _pair(at: int | slice | tuple[int | slice, ...]) -> tuple[int | slice, ...]:
    if isinstance(at, tuple) and len(at) != 2:
        raise wrong_value(f"a tile has rows and columns, but {len(at)} positions are given")
    return at if isinstance(at, tuple) else (at, slice(None))


def _span(at: int | slice, extent: int) -> tuple[int, int]:
    if not isinstance(at, slice):
        if not -extent <= integer(at) < extent:
            raise IndexError(f"position {integer(at)} is outside a tile's axis of {extent}")
        return integer(at) % extent, 1
    first, end, step = at.indices(extent)
    if step != 1:
        raise wrong_value(f"a part of a tile has a step of {step}; it must be 1")
    return first, end - first


def integer(value: Any) -> int:
    """A size, an axis or a count, which is known while the kernel is built."""
    if not hasattr(value, "__index__"):
        raise wrong_type(f"an int is needed, not {type(value).__name__}")
    if not -(2**31) <= operator.index(value) < 2**31:
        raise wrong_value(f"{operator.index(value)} is too large for a size or an axis")
    return operator.index(value)


def number(value: object, role: str = "a tile's value", types: Iterable[str] = ()) -> float:
    """`types` are those that it may be given. A float cannot carry every integer to the wide ones."""
    if not isinstance(value, numbers.Real | numpy.bool_):
        raise wrong_type(f"{role} must be a Python number, not {type(value).__name__}")
    if isinstance(value, numbers.Integral) and int(value) != float(value) and {"s64", "u64"}.intersection(types):
        raise wrong_value(f"{value} has more than 53 significant bits; pass it as a scalar_argument")
    return float(value)


def shape_of(shape: object) -> Shape:
    if not isinstance(shape, Sequence) or len(shape) != 2:
        raise wrong_type(f"the shape is {shape!r}; it must be (rows, columns)")
    return integer(shape[0]), integer(shape[1])


def tile_axis(axis: int) -> int:
    if integer(axis) not in (0, 1, -1, -2):
        raise wrong_value(f"the axis is {axis}; a tile has 0 for its rows, and 1 for its columns")
    return integer(axis) % 2


def tile_handle(value: object) -> _native.Tile:
    if not isinstance(value, Tile):
        raise wrong_type(f"a Tile is needed, not {type(value).__name__}{_advice(value)}")
    return value._handle


def operand(value: object, *beside: object) -> _native.Tile | float:
    """A tile's handle, or a number for an operation on the tiles `beside` it."""
    if isinstance(value, numbers.Real | numpy.bool_):
        return number(value, types=(other.type for other in beside if isinstance(other, Tile)))
    return tile_handle(value)


def _advice(value: object) -> str:
    if isinstance(value, Traced):
        return "; use its value" if hasattr(type(value), "value") else "; to_tile converts it"
    return "; full and constant make one from numbers"


def elementwise(operation: str, *operands: object) -> Tile:
    return Tile(call(operation, *[operand(each, *operands) for each in operands]))


def run_post_op(function: Callable[..., object], handles: list[_native.Tile]) -> _native.Tile:
    """The library calls this for `kiln.post.custom`."""
    result = record(lambda: function(*map(Tile, handles)))
    if not isinstance(result, Tile):
        raise TypeError(f"a custom post-op returned a {type(result).__name__}; it must return a tile")
    return result._handle
