"""What a backward pass computes. These mirror the structs of kiln/backward.hpp."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from .. import descriptions as d
from ..tensor import Tensor


@dataclass(frozen=True, kw_only=True)
class Gradients:
    """Each has the dimensions of the tensor that it is named after, and is the argument NAME_gradient of `Plan.run`.
    Those of results are read. The others are written, if they are described."""

    dst: Tensor
    dst_state: Tensor | None = None
    dst_cell: Tensor | None = None
    src: Tensor | None = None
    weights: Tensor | None = None
    bias: Tensor | None = None
    addend: Tensor | None = None  # Of the tensor that a norm's post-op adds.
    query: Tensor | None = None
    key: Tensor | None = None
    value: Tensor | None = None
    src_state: Tensor | None = None
    src_cell: Tensor | None = None
    state_weights: Tensor | None = None
    peephole_weights: Tensor | None = None
    projection_weights: Tensor | None = None
    attention: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class Backward(d.Description):
    """From the gradient at the result of `forward`, those at its inputs.

    `forward` has no scales and no post-ops, but a norm's may be a ReLU, or an addition and a ReLU.
    """

    forward: d.Description
    gradients: Gradients
    accumulates: bool = False  # Adds to what the gradients of weights and biases hold.
    from_dst: bool = False  # For a `UnaryOp` whose result tells its slope: reads `dst` and not `src`.

    def reads(self) -> list[str]:
        """The tensors of the forward pass that a call is given."""
        forward = self.forward
        weights = "weights" if self.gradients.src else ""
        match forward:
            case d.Convolution() | d.InnerProduct():
                names = f"{'src' if self.gradients.weights else ''} {weights}"
            case d.UnaryOp():
                names = "dst" if self.from_dst else "src"
            case d.PreluOp() | d.LocalResponseNorm():
                names = f"src {weights}"
            case d.Softmax():
                names = "dst"
            case d.Normalization():
                names = f"src {weights} mean variance {'dst' if forward.post_ops else ''}"
            case d.Pooling(algorithm="max", keeps_workspace=False):
                names = "src"
            case d.Attention():
                names = "query key value mask"
            case d.Recurrent():
                names = "src weights state_weights peephole_weights projection_weights attention"
            case _:
                names = ""
        return [name for name in names.split() if getattr(forward, name, None) is not None]

    def _described(self) -> list[str]:
        return [each.name for each in fields(self.gradients) if getattr(self.gradients, each.name) is not None]

    def check(self) -> None:
        self.forward.check()

    def results(self) -> tuple[str, ...]:
        return tuple(f"{name}_gradient" for name in self._described() if not name.startswith("dst"))

    def with_tensors(self, change: Callable[[str, Tensor], Tensor]) -> Self:
        read: dict[str, Any] = {name: change(name, getattr(self.forward, name)) for name in self.reads()}
        gradients = {name: change(f"{name}_gradient", getattr(self.gradients, name)) for name in self._described()}
        return replace(self, forward=replace(self.forward, **read), gradients=Gradients(**gradients))
