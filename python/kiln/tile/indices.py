"""The values that a whole group shares: indices and conditions."""

import numbers
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy

from . import _native
from .tracing import call, wrong_type, wrong_value


class Traced:
    """Stands for a value that is not known until the kernel runs."""

    __slots__ = ()
    # NumPy's scalars then leave an operator to this side.
    __array_ufunc__ = None

    def __bool__(self) -> NoReturn:
        raise wrong_type(
            f"this {type(self).__name__} has no value until the kernel runs, so Python cannot test it; use select, "
            "if_ or while_, minimum and maximum for min and max, and & | ~ for and, or and not"
        )


def _logical(operation: str) -> Callable[["Condition", "Condition | bool"], "Condition"]:
    def method(a: "Condition", b: "Condition | bool") -> "Condition":
        return Condition(call(operation, a._handle, condition_handle(b)))

    return method


class Condition(Traced):
    """One truth value, from comparing indices. It has `& | ^ ~`, which evaluate both sides."""

    __slots__ = ("_handle",)

    def __init__(self, handle: _native.Condition) -> None:
        self._handle = handle

    __and__ = __rand__ = _logical("&&")
    __or__ = __ror__ = _logical("||")

    def __invert__(self) -> "Condition":
        return Condition(call("!", self._handle))

    def __xor__(self, other: "Condition | bool") -> "Condition":
        return (self | other) & ~(self & other)

    def __eq__(self, other: "Condition | bool") -> "Condition":  # type: ignore[override]
        return ~(self ^ other)

    __rxor__ = __xor__
    __ne__ = __xor__  # type: ignore[assignment]


def _arithmetic(operation: str, reflected: bool = False) -> Callable[["Index", "IndexLike"], "Index"]:
    def method(a: "Index", b: "IndexLike") -> "Index":
        return Index(on_indices(operation, b, a) if reflected else on_indices(operation, a, b))

    return method


def _comparison(operation: str, reflected: bool = False) -> Callable[["Index", "IndexLike"], Condition]:
    def method(a: "Index", b: "IndexLike") -> Condition:
        return Condition(on_indices(operation, b, a) if reflected else on_indices(operation, a, b))

    return method


class Index(Traced):
    """One 64-bit integer: a size, a position or a counter. It has `+ - * // %` and comparisons, and mixes with ints.

    A divisor must be positive; one that turns out not to be, at run time, counts as 1.
    """

    __slots__ = ("_handle",)

    def __init__(self, handle: _native.Index) -> None:
        self._handle = handle

    @property
    def known(self) -> int | None:
        """Its value, if that is known while the kernel is built."""
        value: int | None = call("known", self._handle)
        return value

    __add__ = __radd__ = _arithmetic("+")
    __mul__ = __rmul__ = _arithmetic("*")
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", reflected=True)
    __floordiv__, __rfloordiv__ = _arithmetic("/"), _arithmetic("/", reflected=True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", reflected=True)
    __lt__, __gt__ = _comparison("<"), _comparison("<", reflected=True)
    __le__, __ge__ = _comparison("<="), _comparison("<=", reflected=True)
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __neg__(self) -> "Index":
        return 0 - self

    def __index__(self) -> int:
        if self.known is None:
            raise wrong_type("this Index has no value until the kernel runs, but an int is needed; for range, use loop")
        return self.known


IndexLike: TypeAlias = Index | int


def index_handle(value: object) -> _native.Index:
    if isinstance(value, Index):
        return value._handle
    if not isinstance(value, numbers.Integral):
        raise wrong_type(f"an Index or an int is needed, not {type(value).__name__}; to_tile and to_index convert")
    if not -(2**63) <= int(value) < 2**63:
        raise wrong_value(f"{value} does not fit an index's 64 bits")
    handle: _native.Index = call("index", int(value))
    return handle


def condition_handle(value: object) -> _native.Condition:
    if isinstance(value, bool | numpy.bool_):
        value = Index(index_handle(int(value))) != 0
    if not isinstance(value, Condition):
        raise wrong_type(f"a Condition or a bool is needed, not {type(value).__name__}; a comparison gives one")
    return value._handle


def on_indices(operation: str, a: object, b: object) -> Any:
    return call(f"index {operation}", index_handle(a), index_handle(b))


def ceil_div(a: IndexLike, b: IndexLike) -> Index:
    """The quotient, rounded up."""
    return Index(on_indices("ceil_div", a, b))
