"""Making tiles, and the functions that see their rows and columns. Parts and reductions are methods of `Tile`."""

from collections.abc import Iterable

from ..tensor import type_name
from .tracing import call, wrong_type
from .values import Shape, Tile, TileLike, integer, number, operand, shape_of, tile_axis, tile_handle


def _tile_type(type: object) -> str:
    return "mask" if type == "mask" else type_name(type)


def full(shape: Shape, value: float, type: object = "f32") -> Tile:
    """The same number everywhere."""
    name = _tile_type(type)
    return Tile(call("full", *shape_of(shape), number(value, types=[name]), name))


def constant(rows: Iterable[Iterable[float]], type: object = "f32") -> Tile:
    """These numbers, from a list of lists or a 2-D array."""
    name = _tile_type(type)
    rows = list(rows)
    if not all(isinstance(row, Iterable) for row in rows):
        raise wrong_type("constant takes rows of numbers, such as [[1, 2]]")
    return Tile(call("constant", [[number(value, types=[name]) for value in row] for row in rows], name))


def iota(count: int, axis: int) -> Tile:
    """0, 1, 2... as s32: down a column for axis 0, or along a row for axis 1."""
    return Tile(call("iota", tile_axis(axis), integer(count)))


def broadcast(x: Tile, shape: Shape) -> Tile:
    """Repeats a single row or column, as operators do."""
    return Tile(call("broadcast", tile_handle(x), *shape_of(shape)))


def concat(tiles: Iterable[Tile], axis: int) -> Tile:
    """One below another for axis 0, or side by side for axis 1."""
    return Tile(call("concat", tile_axis(axis), [tile_handle(each) for each in tiles]))


def dot(a: Tile, b: Tile, addend: TileLike = 0, *, transpose_a: bool = False, transpose_b: bool = False) -> Tile:
    """`addend + a @ b`, in any one numeric type. Each term is added in turn, with one rounding."""
    transposed = bool(transpose_a) + 2 * bool(transpose_b)
    return Tile(call("dot", tile_handle(a), tile_handle(b), operand(addend, a), transposed))
