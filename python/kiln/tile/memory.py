"""A kernel's arguments and memory. Declare them in the kernel's own body, in the order that `launch` takes them."""

import operator
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from ..tensor import Tensor, type_name
from . import _native
from .indices import Index, IndexLike, index_handle
from .tracing import call, text, wrong_type, wrong_value
from .values import Shape, Tile, integer, number, shape_of, tile_handle

Border = Literal["fill", "clamp", "trusted"]
_Position: TypeAlias = IndexLike | Tile | _native.Position
Positions: TypeAlias = _Position | Sequence[_Position]


def dilated(first: IndexLike, dilation: int) -> _native.Position:
    """A position from which the tile's rows or columns are `dilation` apart."""
    position: _native.Position = call("dilated", index_handle(first), integer(dilation))
    return position


def _position(at: _Position) -> object:
    if isinstance(at, _native.Position):
        return at
    return call("position", at._handle) if isinstance(at, Tile) else dilated(at, 1)


def _positions(at: Positions) -> list[object]:
    return [_position(each) for each in at] if isinstance(at, Sequence) else [_position(at)]


class TensorView:
    """A tensor as a kernel sees it.

    An access gives a position for each axis: an index, a `dilated` one, or for the rows an s32 tile that places each.
    The tile's rows lie along the last axis but one, and its columns along the last.
    """

    __slots__ = ("_handle",)

    def __init__(self, handle: _native.TensorView) -> None:
        self._handle = handle

    @property
    def rank(self) -> int:
        """How many axes it has."""
        return int(call("rank", self._handle))

    @property
    def type(self) -> str:
        """The type that it has in memory."""
        return str(call("stored_type", self._handle))

    def extent(self, axis: int) -> Index:
        """The length of an axis."""
        return Index(call("extent", self._handle, self._axis(axis)))

    def with_border(self, rule: Border, axis: int | None = None) -> "TensorView":
        """Sets what happens outside an axis, or outside all.

        "fill", the default, loads the fill value, and "clamp" the nearest element; both drop stores. "trusted" checks
        nothing: a position outside is then a wild access.
        """
        rules = get_args(Border)
        if rule not in rules:
            raise wrong_value(f"the border is {rule!r}; it must be one of {', '.join(rules)}")
        own = None if axis is None else self._axis(axis)
        return TensorView(call("with_border", self._handle, rules.index(rule), own))

    def with_fill(self, value: float) -> "TensorView":
        """Sets the fill value, which is 0 at first."""
        return TensorView(call("with_fill", self._handle, number(value, "a fill value", [self.type])))

    def with_extent(self, axis: int, extent: IndexLike) -> "TensorView":
        """The axis ends there, if that is sooner. Its border rule applies from there on."""
        return TensorView(call("with_extent", self._handle, self._axis(axis), index_handle(extent)))

    def with_axes_swapped(self, a: int, b: int) -> "TensorView":
        """The same memory, transposed."""
        return TensorView(call("with_axes_swapped", self._handle, self._axis(a), self._axis(b)))

    def load(self, at: Positions, shape: Shape = (1, 1)) -> Tile:
        """f64, s64 and u64 load as themselves, u32 as s64, other floats as f32, and other integers as s32."""
        return Tile(call("load", self._handle, _positions(at), *shape_of(shape)))

    def store(self, at: Positions, value: Tile) -> None:
        """Converts to the tensor's type: it rounds to nearest even, and integers saturate."""
        call("store", self._handle, _positions(at), tile_handle(value))

    def atomic_add(self, at: Positions, value: Tile) -> Tile:
        """Changes each element of an f32 or s32 tensor atomically, and returns what it was: 0 outside the tensor."""
        return self._atomic("atomic_add", at, value)

    def atomic_min(self, at: Positions, value: Tile) -> Tile:
        """As `atomic_add`. -0 is below 0, and a NaN may win or lose."""
        return self._atomic("atomic_min", at, value)

    def atomic_max(self, at: Positions, value: Tile) -> Tile:
        """As `atomic_min`."""
        return self._atomic("atomic_max", at, value)

    def atomic_exchange(self, at: Positions, value: Tile) -> Tile:
        """As `atomic_add`."""
        return self._atomic("atomic_exchange", at, value)

    def _atomic(self, operation: str, at: Positions, value: Tile) -> Tile:
        return Tile(call(operation, self._handle, _positions(at), tile_handle(value)))

    def _axis(self, axis: int) -> int:
        return integer(axis) + self.rank if -self.rank <= integer(axis) < 0 else integer(axis)


def _described(name: str, tensor: Tensor) -> tuple[str, Tensor]:
    if not isinstance(tensor, Tensor):
        raise wrong_type(f"{name} must be described by a kiln.Tensor, not {type(tensor).__name__}")
    return text(name), tensor


def _buffer(is_output: bool, name: str, tensor: Tensor, strides: Sequence[int | None] | None) -> TensorView:
    described = _described(name, tensor)
    if strides is not None and tensor.layout is not None:
        raise wrong_value(f"{name} has both a layout and strides; give one")
    steps = None if strides is None else [None if each is None else operator.index(each) for each in strides]
    return TensorView(call("buffer", is_output, *described, steps))


def input(name: str, tensor: Tensor, strides: Sequence[int | None] | None = None) -> TensorView:
    """Declares an array to load. A dimension, or a stride in elements, that is None comes from the array."""
    return _buffer(False, name, tensor, strides)


def output(name: str, tensor: Tensor, strides: Sequence[int | None] | None = None) -> TensorView:
    """As `input`, for an array to load and store."""
    return _buffer(True, name, tensor, strides)


def input_image(name: str, matrix: Tensor) -> TensorView:
    """Declares an `Image` to load, on OpenCL."""
    return TensorView(call("image", False, *_described(name, matrix)))


def output_image(name: str, matrix: Tensor) -> TensorView:
    """Declares an `Image` that is only stored, in whole texels of four columns."""
    return TensorView(call("image", True, *_described(name, matrix)))


def index_argument(name: str) -> Index:
    """Declares an int."""
    return Index(call("index_argument", text(name)))


def scalar_argument(name: str, type: object = "f32") -> Tile:
    """Declares a number, which is a 1x1 tile of f32, f64, s32, s64 or u64."""
    return Tile(call("scalar_argument", text(name), type_name(type)))


def shared(name: str, tensor: Tensor) -> TensorView:
    """Memory of the group's own, not initialised. It is no argument, and its dimensions must be known."""
    return TensorView(call("shared", *_described(name, tensor)))
