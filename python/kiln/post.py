"""Post-ops: each changes a result v, in f32, inside the kernel that makes it.

Their operands broadcast to the result. They are arrays for Kiln's functions, and `Tensor`s in a description.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, ClassVar, Literal, Self

Function = Literal[
    "abs", "clip", "elu", "exp", "gelu_erf", "gelu_tanh", "hardsigmoid", "hardswish", "linear", "log",
    "logistic", "mish", "pow", "relu", "round", "soft_relu", "sqrt", "square", "swish", "tanh",
]  # fmt: skip
Operation = Literal["add", "sub", "mul", "div", "max", "min", "eq", "ne", "lt", "le", "gt", "ge"]


@dataclass(frozen=True)
class PostOp:
    _operands: ClassVar[tuple[str, ...]] = ()  # The fields that hold an operand,
    _lists: ClassVar[tuple[str, ...]] = ()  # and those that hold a tuple of them.

    def operands(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self._operands])

    def with_operands(self, operands: Iterator[Any]) -> Self:
        """The same, with as many of these as it takes."""
        return replace(self, **{name: next(operands) for name in self._operands}) if self._operands else self


@dataclass(frozen=True)
class Accumulate(PostOp):
    """v += scale * (what the result held before - zero_point). `type` reads those bits as another of their size."""

    scale: float = 1
    zero_point: int = 0
    type: str | None = None


@dataclass(frozen=True)
class Eltwise(PostOp):
    """v = function(v). `alpha` is the slope of relu, elu and swish, and with `beta` the bounds of clip or the terms of
    linear, pow (alpha * v^beta) and the hard functions."""

    function: Function
    alpha: float = 0
    beta: float = 0


@dataclass(frozen=True, init=False)
class Binary(PostOp):
    """v = operation(v, operand). Comparisons give 1 or 0."""

    _operands = ("operand",)
    operation: Operation
    operand: Any

    def __init__(self, operation: Operation, operand: Any) -> None:
        # One is made for each call that adds a residual, and a frozen class's own constructor takes twice as long.
        fields = self.__dict__
        fields["operation"], fields["operand"] = operation, operand


@dataclass(frozen=True)
class Select(PostOp):
    """v = v if condition else otherwise"""

    _operands = ("otherwise", "condition")
    otherwise: Any
    condition: Any


@dataclass(frozen=True)
class Prelu(PostOp):
    """v = v if v > 0 else slope * v"""

    _operands = ("slope",)
    slope: Any


@dataclass(frozen=True)
class Dropout(PostOp):
    """v = 0 with that probability, and otherwise v / (1 - probability). It is its own backward pass.

    `seed_and_offset` has two int64 or uint64, which with an element's index decide its fate on every device. A `mask`
    has the result's shape, and is written: 1 for what is kept, and otherwise 0.
    """

    _operands = ("seed_and_offset", "mask")
    probability: float
    seed_and_offset: Any
    mask: Any = None


@dataclass(frozen=True)
class Custom(PostOp):
    """v = function(v, *inputs), on f32 tiles of `kiln.tile`, element by element.

    The function runs while the kernel is compiled, and is known by its identity from then on: make it once.
    """

    _lists = ("inputs",)
    function: Callable[..., Any]
    inputs: tuple[Any, ...] = ()

    def operands(self) -> tuple[Any, ...]:
        return tuple(self.inputs)

    def with_operands(self, operands: Iterator[Any]) -> Self:
        return replace(self, inputs=tuple([next(operands) for _ in self.inputs]))


@lru_cache
def relu(negative_slope: float = 0) -> Eltwise:
    return Eltwise("relu", negative_slope)


@cache
def gelu_erf() -> Eltwise:
    return Eltwise("gelu_erf")


@cache
def gelu_tanh() -> Eltwise:
    return Eltwise("gelu_tanh")


@cache
def silu() -> Eltwise:
    return Eltwise("swish", 1)


def add(operand: object) -> Binary:
    return Binary("add", operand)


def mul(operand: object) -> Binary:
    return Binary("mul", operand)


def custom(function: Callable[..., Any], *inputs: object) -> Custom:
    return Custom(function, inputs)
