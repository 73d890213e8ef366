"""Variables, loops and branches.

Python's `for` and `if` act while the kernel is built; these emit loops and branches. Each takes its body as a last
argument, or decorates it. A body is a scope: what it makes cannot be used after it, except through a variable.
"""

from collections.abc import Callable
from typing import Generic, NoReturn, ParamSpec, TypeAlias, overload

from . import _native
from .indices import Condition, Index, IndexLike, Traced, condition_handle, index_handle
from .tracing import awaiting_bodies, call, text, wrong_type
from .values import Tile, TileLike, operand, tile_handle

Test: TypeAlias = Condition | Tile | bool
Body: TypeAlias = Callable[[], object]
CountedBody: TypeAlias = Callable[[Index], object]
_P = ParamSpec("_P")


class _Variable(Traced):
    __slots__ = ()

    def _refuse(self, *_: object) -> NoReturn:
        raise wrong_type("a variable has no operators; use its value, as in total.value += x")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = _refuse


class Var(_Variable):
    """A tile that can be assigned, through `value`. The name is for the emitted source."""

    __slots__ = ("_handle",)

    def __init__(self, initial: Tile, name: str = "") -> None:
        self._handle: _native.Var = call("variable", text(name), tile_handle(initial))

    @property
    def value(self) -> Tile:
        """It keeps the type and the shape of the first; later ones must broadcast to that."""
        return Tile(call("get", self._handle))

    @value.setter
    def value(self, value: TileLike) -> None:
        call("set", self._handle, operand(value, self.value))


class IndexVar(_Variable):
    """An index that can be assigned, through `value`. The name is for the emitted source."""

    __slots__ = ("_handle",)

    def __init__(self, initial: IndexLike, name: str = "") -> None:
        self._handle: _native.IndexVar = call("variable", text(name), index_handle(initial))

    @property
    def value(self) -> Index:
        """What it holds at this point of the kernel."""
        return Index(call("get", self._handle))

    @value.setter
    def value(self, value: IndexLike) -> None:
        call("set", self._handle, index_handle(value))


class _Statement(Generic[_P]):
    """A loop or a branch that waits for the function that it decorates."""

    def __init__(self, name: str, record: Callable[[Callable[_P, object]], object]) -> None:
        self._name, self._record = name, record

    def __call__(self, body: Callable[_P, object]) -> None:
        _require_function(body, f"the body of {self._name}")
        awaiting_bodies.get({}).pop(self, None)
        self._record(body)

    def with_body(self, body: Callable[_P, object] | None) -> "_Statement[_P] | None":
        if body is None:
            awaiting_bodies.get({})[self] = self._without_body()
            return self
        self(body)
        return None

    def _without_body(self) -> TypeError:
        return wrong_type(f"{self._name} has no body; write @tile.{self._name}(...) above a def")

    def _refuse(self, *_: object) -> NoReturn:
        raise self._without_body()

    __bool__ = __iter__ = __enter__ = __exit__ = _refuse


def _require_function(value: object, role: str) -> None:
    if not callable(value):
        raise wrong_type(f"{role} must be a function, not {type(value).__name__}")


def _condition(test: Test) -> _native.Condition:
    return condition_handle(Condition(call("to_condition", test._handle)) if isinstance(test, Tile) else test)


def _counted(name: str, count: IndexLike) -> _Statement[[Index]]:
    return _Statement(name, lambda body: call(name, index_handle(count), lambda counter: body(Index(counter))))


def _repeated(name: str, test: Callable[[], Test], step: Body) -> _Statement[[]]:
    _require_function(test, f"the test of {name}, which is evaluated before each turn,")
    _require_function(step, f"the step of {name}")
    return _Statement(name, lambda body: call("for_", lambda: _condition(test()), step, body))


def _branch(name: str, test: Test) -> _Statement[[]]:
    return _Statement(name, lambda body: call(name, _condition(test), body))


@overload
def loop(turns: IndexLike) -> Callable[[CountedBody], None]: ...
@overload
def loop(turns: IndexLike, body: CountedBody) -> None: ...
def loop(turns: IndexLike, body: CountedBody | None = None) -> Callable[[CountedBody], None] | None:
    """Runs `body(index)` with 0, 1, ... below `turns`."""
    return _counted("loop", turns).with_body(body)


@overload
def share_out(count: IndexLike) -> Callable[[CountedBody], None]: ...
@overload
def share_out(count: IndexLike, body: CountedBody) -> None: ...
def share_out(count: IndexLike, body: CountedBody | None = None) -> Callable[[CountedBody], None] | None:
    """As `loop`, but each turn runs on one of the group's members."""
    return _counted("share_out", count).with_body(body)


@overload
def while_(test: Callable[[], Test]) -> Callable[[Body], None]: ...
@overload
def while_(test: Callable[[], Test], body: Body) -> None: ...
def while_(test: Callable[[], Test], body: Body | None = None) -> Callable[[Body], None] | None:
    """Runs the body for as long as `test()` holds."""
    return _repeated("while_", test, lambda: None).with_body(body)


@overload
def for_(test: Callable[[], Test], step: Body) -> Callable[[Body], None]: ...
@overload
def for_(test: Callable[[], Test], step: Body, body: Body) -> None: ...
def for_(test: Callable[[], Test], step: Body, body: Body | None = None) -> Callable[[Body], None] | None:
    """As `while_`, with `step()` after each turn."""
    return _repeated("for_", test, step).with_body(body)


@overload
def if_(test: Test) -> Callable[[Body], None]: ...
@overload
def if_(test: Test, body: Body) -> None: ...
def if_(test: Test, body: Body | None = None) -> Callable[[Body], None] | None:
    """Runs the body if a condition, a 1x1 mask or a bool holds. A body that constants rule out is not called."""
    return _branch("if_", test).with_body(body)


@overload
def else_if(test: Test) -> Callable[[Body], None]: ...
@overload
def else_if(test: Test, body: Body) -> None: ...
def else_if(test: Test, body: Body | None = None) -> Callable[[Body], None] | None:
    """Continues the `if_` or `else_if` just before. No store, loop, variable or assignment may come between."""
    return _branch("else_if", test).with_body(body)


def else_(body: Body) -> None:
    """Ends the chain of `if_` and `else_if` just before. It decorates with no parentheses."""
    _require_function(body, "the body of else_")
    call("else_", body)


def return_() -> None:
    """Ends the kernel, for this member of this group. Python's `return` ends only the recording of a body."""
    call("return_")
