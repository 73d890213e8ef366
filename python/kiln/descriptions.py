"""What each primitive computes. These mirror the structs of the C++ headers, with the nested ones flattened, so that
each field that is a `Tensor` or `Coefficients` names an argument of `Plan.run`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Literal, Self

from .post import Eltwise, Operation, PostOp
from .tensor import Coefficients, Tensor, same_memory

MathMode = Literal["strict", "tf32", "bf16", "f16", "any"]
Accumulation = Literal["strict", "relaxed", "any", "f32", "s32", "f16"]
Rounding = Literal["nearest_even", "stochastic"]
Causal = Literal["none", "top_left", "bottom_right"]
PoolingAlgorithm = Literal["max", "average", "average_with_padding"]
NormKind = Literal["layer", "rms", "group", "batch"]
SoftmaxAlgorithm = Literal["softmax", "log_softmax", "softmax_or_zero"]
Cell = Literal["plain", "lstm", "gru", "linear_before_reset_gru"]
Direction = Literal["left_to_right", "right_to_left", "both_joined", "both_summed"]
ReductionAlgorithm = Literal[
    "sum", "mean", "mul", "max", "min", "norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum"
]


def _require_integers(name: str, tensor: Tensor | None, count: int | None) -> None:
    wanted = Tensor("s32", (count,))
    if tensor is None or not same_memory(
        replace(tensor, dims=tensor.dims or (1,), layout=tensor.layout or None), wanted
    ):
        raise ValueError(f"{name} is {tensor}; it must be {count} contiguous s32")


@dataclass(frozen=True, kw_only=True)
class Description:
    def check(self) -> None:
        """Checks the tensors that the library is not told of, since it knows what they must be."""

    def results(self) -> tuple[str, ...]:
        """The arguments that its plan writes if it has them. It always has the first."""
        statistics = () if getattr(self, "statistics_are_given", False) else ("mean", "variance")
        compensations = ("s8s8_compensation", "zero_point_compensation")
        return "dst", "computed_scales", "dst_state", "dst_cell", *compensations, *statistics

    def with_tensors(self, change: Callable[[str, Tensor], Tensor]) -> Self:
        """The same, with `change(argument, tensor)` in place of each tensor. They come in the order of the plan's."""

        def changed(name: str, value: object) -> object:
            if isinstance(value, Tensor):
                return change(name, value)
            if isinstance(value, Coefficients):
                is_computed = name == "dst_scales" and getattr(self, "dst_scale_rule", "given") != "given"
                return replace(value, tensor=change("computed_scales" if is_computed else name, value.tensor))
            if isinstance(value, PostOp):
                return value.with_operands(changed("post_op_inputs", each) for each in value.operands())
            if isinstance(value, Depthwise):
                shared = ("dst", "post_op_inputs")
                return value.with_tensors(lambda own, t: change(own if own in shared else f"depthwise_{own}", t))
            return tuple(changed(name, each) for each in value) if isinstance(value, tuple | list) else value

        # Where a depthwise convolution follows, its result is the only one in memory.
        passed_on = ["dst"] if getattr(self, "depthwise", None) else []
        names = [each.name for each in fields(self) if each.name not in passed_on]
        return replace(self, **{name: changed(name, getattr(self, name)) for name in names})

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Each argument of its plan, with its tensor."""
        found: list[tuple[str, Tensor]] = []

        def note(name: str, tensor: Tensor) -> Tensor:
            found.append((name, tensor))
            return tensor

        self.with_tensors(note)
        return iter(found)


@dataclass(frozen=True, kw_only=True)
class Fusible(Description):
    """A primitive that takes post-ops."""

    dst: Tensor
    post_ops: tuple[PostOp, ...] = ()


@dataclass(frozen=True, kw_only=True)
class _Rounded(Fusible):
    rounding: Rounding = "nearest_even"
    rounding_seed: Tensor | None = None  # One s32, for stochastic rounding.
    src_scales: Coefficients | None = None
    dst_scales: Coefficients | None = None
    src_zero_points: Coefficients | None = None
    dst_zero_points: Coefficients | None = None

    def check(self) -> None:
        if self.rounding == "stochastic":
            _require_integers("rounding_seed", self.rounding_seed, 1)


@dataclass(frozen=True, kw_only=True)
class _Product(_Rounded):
    src: Tensor
    weights: Tensor
    bias: Tensor | None = None
    weights_scales: Coefficients | None = None
    weights_zero_points: Coefficients | None = None
    dst_scale_rule: Literal["given", "mx", "dynamic"] = "given"
    quantize_src: str | None = None
    math: MathMode = "strict"
    accumulation: Accumulation = "strict"


@dataclass(frozen=True, kw_only=True)
class _Geometry:
    """Each is empty, or has an entry for each spatial axis. `padding_after` is `padding` by default."""

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()
    padding_after: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Matmul(_Product):
    """dst[.., m, n] = sum over k of src[.., m, k] * weights[.., k, n] + bias[.., m, n]. All have one rank."""


@dataclass(frozen=True, kw_only=True)
class InnerProduct(_Product):
    """dst[b, o] = sum over c... of src[b, c...] * weights[o, c...] + bias[o]"""


@dataclass(frozen=True, kw_only=True)
class GroupedMatmul(_Product):
    """A product for each expert. `weights` is G x K x N, and `group_ends` has the G running totals of their rows."""

    group_ends: Tensor

    def check(self) -> None:
        super().check()
        _require_integers("group_ends", self.group_ends, self.weights.dims[0])


@dataclass(frozen=True, kw_only=True)
class Depthwise(Fusible, _Geometry):
    """A depthwise convolution of another's result. Its arguments' names start with "depthwise_"."""

    weights: Tensor
    bias: Tensor | None = None
    weights_scales: Coefficients | None = None
    dst_scales: Coefficients | None = None


@dataclass(frozen=True, kw_only=True)
class Convolution(_Product, _Geometry):
    """`weights` is outputs x inputs x kernel, after the groups if there are any, for a deconvolution too."""

    transposed: bool = False
    algorithm: Literal["direct", "winograd", "automatic"] = "direct"
    depthwise: Depthwise | None = None


@dataclass(frozen=True, kw_only=True)
class Attention(Fusible):
    """softmax(scale * query x key^T + mask) x value. Each is batch x heads x tokens x size."""

    query: Tensor
    key: Tensor
    value: Tensor
    scale: float | None = None
    mask: Tensor | None = None
    causal: Causal = "none"
    window: int = 0
    key_lengths: Tensor | None = None  # An s32 for each sequence.
    block_table: Tensor | None = None

    def check(self) -> None:
        if self.key_lengths is not None:
            _require_integers("key_lengths", self.key_lengths, self.query.dims[0])


@dataclass(frozen=True, kw_only=True)
class Softmax(Fusible):
    src: Tensor
    axis: int = -1
    algorithm: SoftmaxAlgorithm = "softmax"
    src_scales: Coefficients | None = None
    dst_scales: Coefficients | None = None


@dataclass(frozen=True, kw_only=True)
class Normalization(Fusible):
    """weights * (src - mean) / sqrt(variance + epsilon) + bias. The statistics are written, unless they are given."""

    src: Tensor
    kind: NormKind = "layer"
    weights: Tensor | None = None
    bias: Tensor | None = None
    epsilon: float = 1e-5
    groups: int = 1
    mean: Tensor | None = None
    variance: Tensor | None = None
    statistics_are_given: bool = False
    src_scales: Coefficients | None = None
    dst_scales: Coefficients | None = None

    def check(self) -> None:
        mean, variance = self.variance if self.kind == "rms" else self.mean, self.variance
        if mean != variance and (mean is None or variance is None or not same_memory(mean, variance)):
            raise ValueError(f"mean is {mean} but variance is {variance}; they must have one type, shape and layout")


@dataclass(frozen=True, kw_only=True)
class Pooling(Fusible, _Geometry):
    src: Tensor
    kernel: tuple[int, ...]
    algorithm: PoolingAlgorithm = "max"
    ceil_mode: bool = False
    keeps_workspace: bool = False  # Notes where each maximum came from, for the backward pass.


@dataclass(frozen=True, kw_only=True)
class Resampling(Fusible):
    """Along each spatial axis, output y reads position (y + 0.5) * src's length / dst's - 0.5."""

    src: Tensor
    algorithm: Literal["nearest", "linear"] = "nearest"


@dataclass(frozen=True, kw_only=True)
class LocalResponseNorm(Fusible):
    """src * (k + alpha * the mean of the squares within (size - 1) / 2 places)^-beta"""

    src: Tensor
    region: Literal["across_channels", "within_channel"] = "across_channels"
    size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1


@dataclass(frozen=True, kw_only=True)
class Reduction(Fusible):
    """Reduces each axis that is 1 in `dst` and not in `src`."""

    src: Tensor
    algorithm: ReductionAlgorithm = "sum"
    p: float = 2
    eps: float = 0


@dataclass(frozen=True, kw_only=True)
class Reorder(_Rounded):
    """post_ops(src_scale * (src - src_zero_point)) / dst_scale + dst_zero_point, in another layout and type."""

    src: Tensor
    s8s8_compensation: Tensor | None = None
    zero_point_compensation: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class UnaryOp(Fusible):
    src: Tensor
    function: Eltwise


@dataclass(frozen=True, kw_only=True)
class BinaryOp(Fusible):
    """operation(src, src1); or with a condition, `src` where that is not 0, and elsewhere `src1`."""

    src: Tensor
    src1: Tensor
    operation: Operation = "add"
    condition: Tensor | None = None
    src_scales: Coefficients | None = None
    src1_scales: Coefficients | None = None


@dataclass(frozen=True, kw_only=True)
class PreluOp(Fusible):
    src: Tensor
    weights: Tensor


@dataclass(frozen=True, kw_only=True)
class Sum(Fusible):
    """The sum of scales[i] * sources[i]."""

    sources: tuple[Tensor, ...]
    scales: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Concat(Fusible):
    sources: tuple[Tensor, ...]
    axis: int = 0
    scales: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Shuffle(Fusible):
    """Along an axis of length L, element r of group j moves to r * (L / group_size) + j."""

    src: Tensor
    axis: int = 1
    group_size: int = 1


@dataclass(frozen=True, kw_only=True)
class Recurrent(Description):
    """A stack of recurrent layers, run over a sequence. `kiln.recurrent` has the formulas and the dimensions."""

    src: Tensor
    weights: Tensor
    state_weights: Tensor
    dst: Tensor
    bias: Tensor | None = None
    cell: Cell = "lstm"
    direction: Direction = "left_to_right"
    src_state: Tensor | None = None
    dst_state: Tensor | None = None
    src_cell: Tensor | None = None
    dst_cell: Tensor | None = None
    peephole_weights: Tensor | None = None
    projection_weights: Tensor | None = None
    attention: Tensor | None = None
    activation: Eltwise = field(default=Eltwise("tanh"))
    keeps_workspace: bool = False  # The backward pass needs it.
