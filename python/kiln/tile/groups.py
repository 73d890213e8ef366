"""A launch runs a grid of groups, in any order and at the same time."""

from .indices import Index
from .tracing import call
from .values import integer


def group_id(axis: int = 0) -> Index:
    """Where this group is along one of the grid's three axes."""
    return Index(call("group_id", integer(axis)))


def group_count(axis: int = 0) -> Index:
    """How long that axis of the grid is."""
    return Index(call("group_count", integer(axis)))


def lanes() -> int:
    """The elements that the device works on at once. A tile is fastest with a multiple of this many columns."""
    return int(call("lanes"))


def request_members(wanted: int) -> int:
    """Asks for 1 to 32 members in each group, and returns how many it has: that many on CUDA, and 1 elsewhere.

    Call it first, or not at all.
    """
    return int(call("request_members", integer(wanted)))


def member() -> Index:
    """Which of its group's members this is."""
    return Index(call("member"))


def barrier() -> None:
    """Waits until every member is here, and can see what the others have stored. All must reach it."""
    call("barrier")
