"""For whoever reads or debugs a kernel. Any text is safe: it is escaped before it goes into source."""

from typing import TypeVar

from .indices import Index
from .tracing import call, text
from .values import Tile, tile_handle

_Value = TypeVar("_Value", Tile, Index)


def named(name: str, value: _Value) -> _Value:
    """The same tile or index, under this name in the emitted source."""
    if isinstance(value, Index):
        return Index(call("named", text(name), value._handle))
    return Tile(call("named", text(name), tile_handle(value)))


def comment(note: str) -> None:
    """Each of its lines becomes a comment in the emitted source."""
    call("comment", text(note))


def print(label: str, x: Tile) -> None:
    """Writes to the process's standard output as the kernel runs. On a CPU, the whole kernel is then interpreted."""
    call("print", text(label), tile_handle(x))
