"""Calling the library's operations, so that their errors name a line of the user's."""

import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from . import _native

_LINE_OF_CPP = re.compile(r".*?\.[ch]pp:\d+: ")
_PACKAGE = Path(__file__).parent

# The loops and branches that have yet to be given a body, and the error for each that never is.
awaiting_bodies: ContextVar[dict[object, TypeError]] = ContextVar("awaiting_bodies")


def record(function: Callable[[], object]) -> object:
    """Runs a user's kernel or post-op."""
    token = awaiting_bodies.set({})
    try:
        result = function()
        for error in awaiting_bodies.get().values():
            raise error
        return result
    finally:
        awaiting_bodies.reset(token)


def users_line() -> str:
    frame = sys._getframe()
    while frame.f_back is not None and Path(frame.f_code.co_filename).parent == _PACKAGE:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def wrong_type(message: str) -> TypeError:
    return TypeError(f"{users_line()}: {message}")


def wrong_value(message: str) -> ValueError:
    return ValueError(f"{users_line()}: {message}")


def call(operation: str, *arguments: object) -> Any:
    try:
        return getattr(_native, operation)(*arguments)
    except ValueError as error:
        # A loop or a branch passes on what its body raised, which has no such line.
        if line := _LINE_OF_CPP.match(str(error)):
            error.args = (f"{users_line()}: {str(error)[line.end() :]}",)
        raise


def text(value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(f"a name or a note must be a str, not {type(value).__name__}")
    return value
