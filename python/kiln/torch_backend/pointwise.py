"""PyTorch's element-wise operations in the tile language, and chains of them as one post-op."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from .. import tile
from .nodes import FLOATS, arguments, is_aten, is_usable, name_of, value


def _clamp(x: Any, low: Any = None, high: Any = None) -> Any:
    raised = x if low is None else tile.maximum(x, low)
    return raised if high is None else tile.minimum(raised, high)


def _power(x: Any, exponent: float) -> Any:
    if exponent in (1, 2, 3):
        return x if exponent == 1 else x * x if exponent == 2 else x * x * x
    if exponent in (0.5, -0.5):
        return tile.sqrt(x) if exponent > 0 else tile.rsqrt(x)
    return tile.pow(x, exponent)


def _elu(x: Any, alpha: float, scale: float, input_scale: float) -> Any:
    return scale * tile.select(x > 0, x, tile.elu(x * input_scale, alpha))


def _scaled(x: Any, alpha: float) -> Any:
    return x if alpha == 1 else x * alpha


def _truth(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: tile.select(compare(a, b), 1.0, 0.0)


def _gelu_slope(x: Any, approximate: str) -> Any:
    if approximate == "tanh":
        # 1 + tanh(u) is twice the logistic of 2u.
        factor = 2 * math.sqrt(2 / math.pi)
        share = tile.logistic(x * (factor + factor * 0.044715 * (x * x)))
        return share + share * (1 - share) * x * (factor + factor * 3 * 0.044715 * (x * x))
    return 0.5 + 0.5 * tile.erf(x * math.sqrt(0.5)) + x * tile.exp(x * x * -0.5) * math.sqrt(0.5 / math.pi)


def _silu_slope(x: Any) -> Any:
    share = tile.logistic(x)
    return share * (1 + x * (1 - share))


def _mish_slope(x: Any) -> Any:
    gate = tile.tanh(tile.soft_relu(x))
    return gate + x * tile.logistic(x) * (1 - gate * gate)


def _elu_gradient(given: Any, alpha: float, scale: float, input_scale: float, is_result: bool, x: Any) -> Any:
    below = x + alpha * scale if is_result else tile.exp(x * input_scale) * (alpha * scale)
    return given * tile.select(x <= 0, below * input_scale, scale)


# Each takes the operation's arguments in order. Booleans are 1 and 0.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha: b - _scaled(a, alpha),
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "reciprocal": lambda x: 1 / x,
    "pow": _power,
    "maximum": tile.maximum,
    "minimum": tile.minimum,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "hardtanh": _clamp,
    "relu": lambda x: _clamp(x, 0),
    "leaky_relu": lambda x, slope: tile.select(x > 0, x, x * slope),
    "hardsigmoid": lambda x: _clamp(x + 3, 0, 6) * (1 / 6),
    "hardswish": lambda x: x * _clamp(x + 3, 0, 6) * (1 / 6),
    "elu": _elu,
    "gelu": lambda x, approximate: tile.gelu_tanh(x) if approximate == "tanh" else tile.gelu_erf(x),
    "sigmoid": tile.logistic,
    "silu": tile.swish,
    "where": lambda condition, a, b: tile.select(condition != 0, a, b),
    "masked_fill": lambda x, mask, filling: tile.select(mask != 0, filling, x),
    "_to_copy": lambda x, *_: x,
    "threshold_backward": lambda given, x, threshold: tile.select(x <= threshold, 0.0, given),
    "leaky_relu_backward": lambda given, x, slope, _: tile.select(x > 0, given, given * slope),
    "hardtanh_backward": lambda given, x, low, high: tile.select((x <= low) | (x >= high), 0.0, given),
    "hardsigmoid_backward": lambda given, x: tile.select(abs(x) < 3, given * (1 / 6), 0.0),
    "hardswish_backward": lambda given, x: tile.select(x <= -3, 0.0, given * tile.select(x < 3, x / 3 + 0.5, 1.0)),
    "elu_backward": _elu_gradient,
    "gelu_backward": lambda given, x, approximate: given * _gelu_slope(x, approximate),
    "silu_backward": lambda given, x: given * _silu_slope(x),
    "mish_backward": lambda given, x: given * _mish_slope(x),
    "sigmoid_backward": lambda given, y: given * y * (1 - y),
    "tanh_backward": lambda given, y: given * (1 - y * y),
    "native_dropout_backward": lambda given, mask, scale: given * mask * scale,
    **{name: getattr(tile, name) for name in ("sqrt", "rsqrt", "exp", "log", "tanh", "erf", "sin", "cos", "mish")},
    **{name: _truth(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def is_pointwise(node: Node, is_last: bool) -> bool:
    """Whether it can be part of a chain. Within one, values stay f32; only the last is rounded to its type."""
    if not is_aten(node, *_FUNCTIONS):
        return False
    name, given = name_of(node), arguments(node)
    compares = name in _COMPARISONS
    if not is_usable(node, (torch.bool,) if compares else FLOATS) or (compares and is_last):
        return False
    for each in given.values():
        if isinstance(each, Node) and not (
            is_usable(each, (*FLOATS, torch.bool)) and value(each).device == value(node).device
        ):
            return False
    if compares:
        # PyTorch would compare after rounding to the narrower type.
        return all(value(each).dtype == torch.float32 for each in node.all_input_nodes)
    if name == "_to_copy":
        return is_last or value(node).dtype == torch.float32
    if name == "pow":
        return isinstance(given["exponent"], int | float)
    return "rounding_mode" not in given and not any(isinstance(each, complex) for each in given.values())


@dataclass(frozen=True)
class _Earlier:
    """An input of a chain, or a value that it has already worked out; they are numbered in that order."""

    position: int


@dataclass(frozen=True)
class Chain:
    """A function of tiles. Equal chains share their kernels."""

    operations: tuple[tuple[str, tuple[object, ...]], ...]

    @staticmethod
    def of(nodes: Sequence[Node], inputs: Sequence[Node]) -> "Chain":
        positions = {node: _Earlier(position) for position, node in enumerate([*inputs, *nodes])}

        def operand(argument: object) -> object:
            if isinstance(argument, Node):
                return positions[argument]
            # The two zeros are equal, but do not make equal chains.
            is_negative_zero = isinstance(argument, float) and argument == 0 and math.copysign(1, argument) < 0
            return _NEGATIVE_ZERO if is_negative_zero else float(argument) if isinstance(argument, int) else argument

        return Chain(tuple((name_of(node), tuple(map(operand, arguments(node).values()))) for node in nodes))

    def __call__(self, *inputs: Any) -> Any:
        values = list(inputs)
        for name, operands in self.operations:
            own = (
                values[x.position] if isinstance(x, _Earlier) else -0.0 if x is _NEGATIVE_ZERO else x for x in operands
            )
            values.append(_FUNCTIONS[name](*own))
        return values[-1]


_NEGATIVE_ZERO = object()
