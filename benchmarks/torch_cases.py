"""What PyTorch computes for each of kiln-bench's cases.

To add a primitive, write a function from a case to its computation, and list it in DRIVERS.
"""

import re
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

import torch
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right

from kiln_bench import Case, Operand

Operands = dict[str, Operand]
Tensors = dict[str, torch.Tensor]
Computation = Callable[[Tensors], torch.Tensor]
Step = Callable[[torch.Tensor, Tensors], torch.Tensor]

TYPES = {
    "f32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "s32": torch.int32,
    "s8": torch.int8,
    "u8": torch.uint8,
    "f8_e4m3": torch.float8_e4m3fn,
    "f8_e5m2": torch.float8_e5m2,
    "boolean": torch.bool,
}
WIDE_FLOATS = ("f32", "bf16", "f16")
EPSILON = 1 / 16  # kiln-bench's default. It does not change the time.

# Each takes the value, alpha and beta.
ELTWISE: dict[str, Callable[[torch.Tensor, float, float], torch.Tensor]] = {
    "abs": lambda x, _alpha, _beta: torch.abs(x),
    "clip": lambda x, alpha, beta: torch.clamp(x, alpha, beta),
    "elu": lambda x, alpha, _beta: functional.elu(x, alpha),
    "exp": lambda x, _alpha, _beta: torch.exp(x),
    "gelu_erf": lambda x, _alpha, _beta: functional.gelu(x),
    "gelu_tanh": lambda x, _alpha, _beta: functional.gelu(x, approximate="tanh"),
    "linear": lambda x, alpha, beta: alpha * x + beta,
    "log": lambda x, _alpha, _beta: torch.log(x),
    "logistic": lambda x, _alpha, _beta: torch.sigmoid(x),
    "mish": lambda x, _alpha, _beta: functional.mish(x),
    "relu": lambda x, alpha, _beta: functional.leaky_relu(x, alpha) if alpha else torch.relu(x),
    "sqrt": lambda x, _alpha, _beta: torch.sqrt(x),
    "square": lambda x, _alpha, _beta: torch.square(x),
    "swish": lambda x, alpha, _beta: functional.silu(x) if alpha == 1 else x * torch.sigmoid(alpha * x),
    "tanh": lambda x, _alpha, _beta: torch.tanh(x),
}

BINARY = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "max": torch.maximum,
    "min": torch.minimum,
}


def post_op(text: str, operand: str) -> Step:
    """`operand` names the tensor that a binary post-op reads."""
    name, *fields = text.split(":")
    if name in BINARY:
        return lambda value, tensors: BINARY[name](value, tensors[operand])
    if name in ELTWISE:
        alpha, beta = (float(number) for number in [*fields, "0", "0"][:2])
        return lambda value, _tensors: ELTWISE[name](value, alpha, beta)
    if name == "sum" and len(fields) <= 1:
        scale = float(fields[0]) if fields else 1.0
        return lambda value, tensors: torch.add(value, tensors["dst"], alpha=scale)
    raise NotImplementedError(f"the post-op {text}")


def finished(case: Case, compute: Computation, *, always_copies: bool = False) -> Computation:
    """Adds the case's post-ops to `compute`, and gives the result the destination's type and layout."""
    steps = []
    binaries = 0
    for text in filter(None, case.option("attr-post-ops").split("+")):
        steps.append(post_op(text, f"post_op{binaries}"))
        binaries += text.partition(":")[0] in BINARY

    def whole(tensors: Tensors) -> torch.Tensor:
        value = compute(tensors)
        for step in steps:
            value = step(value, tensors)
        dst = tensors["dst"]
        if not always_copies and value.stride() == dst.stride():
            return value.to(dst.dtype)
        if always_copies or not dst.is_contiguous():
            return dst.copy_(value)
        return value.to(dst.dtype).contiguous()

    return whole


def with_plain_weights(operands: Operands) -> Operands:
    """PyTorch's side of a product whose weights alone are quantised has them in the source's type, as a Linear does."""
    if operands["wei"].type in WIDE_FLOATS or operands["src"].type not in WIDE_FLOATS:
        return operands
    dims = operands["wei"].dims
    strides = torch.empty(*dims[:-2], dims[-1], dims[-2], device="meta").mT.stride()
    others = {name: operand for name, operand in operands.items() if not name.startswith("wei")}
    return {**others, "wei": Operand(operands["src"].type, dims, list(strides))}


def with_filters_like_src(operands: Operands) -> Operands:
    """PyTorch's weights have no dimension for the groups, and are channels-last if the source is."""
    src, weights = operands["src"], operands["wei"]
    dims = [operands["dst"].dims[1], *weights.dims[1 - len(src.dims) :]]
    strides = torch.empty(dims, device="meta").stride()
    if src.strides is not None and src.strides[1] == 1:
        strides = torch.empty(dims[0], *dims[2:], dims[1], device="meta").movedim(-1, 1).stride()
    return operands | {"wei": Operand(weights.type, dims, list(strides))}


def as_pytorch_prefers(driver: str, operands: Operands) -> Operands:
    """The operands in the form that PyTorch's fast kernels need. Converting to it is not timed."""

    def retyped(names: tuple[str, ...], like: str) -> Operands:
        own = {name: operands[name] for name in names if name in operands and operands[name].type != "boolean"}
        return {name: replace(operand, type=operands[like].type) for name, operand in own.items()}

    if driver == "matmul":
        return with_plain_weights(operands)
    if driver == "conv":
        return with_filters_like_src(operands) | retyped(("bia",), like="src")
    if driver in ("lnorm", "gnorm"):
        return operands | retyped(("wei", "bia"), like="src")
    if driver == "sdpa":
        key = operands["key"]
        if key.strides is None or key.strides[-1] != 1:
            key = replace(key, strides=list(torch.empty(key.dims, device="meta").stride()))
        return operands | {"key": key} | retyped(("mask",), like="query")
    return operands


def matmul_of_bytes(case: Case, operands: Operands) -> Computation:
    if "bia" in operands:
        raise NotImplementedError("a bias on a product of bytes")
    if operands["src"].type == "s8":
        return finished(case, lambda tensors: torch._int_mm(tensors["src"], tensors["wei"]))
    one = torch.ones((), device="cuda")
    options = {
        "out_dtype": TYPES[operands["dst"].type],
        "use_fast_accum": case.option("attr-acc-mode", "strict") not in ("strict", "f32"),
    }
    return finished(case, lambda tensors: torch._scaled_mm(tensors["src"], tensors["wei"], one, one, **options))


def reject_coefficients(operands: Operands) -> None:
    if any(name.endswith(("_scales", "_zero_points")) for name in operands):
        raise NotImplementedError("scales and zero points")


def matmul(case: Case, operands: Operands) -> Computation:
    reject_coefficients(operands)
    if operands["src"].type not in WIDE_FLOATS:
        return matmul_of_bytes(case, operands)
    if "bia" not in operands:
        return finished(case, lambda tensors: torch.matmul(tensors["src"], tensors["wei"]))
    # cuBLAS adds a bias of this form within the product's kernel.
    if operands["bia"].dims == [1, operands["dst"].dims[-1]] and operands["bia"].type == operands["src"].type:
        return finished(case, lambda tensors: torch.addmm(tensors["bia"][0], tensors["src"], tensors["wei"]))
    return finished(case, lambda tensors: torch.matmul(tensors["src"], tensors["wei"]) + tensors["bia"])


@dataclass(frozen=True)
class Window:
    kernel: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]


def window_of(case: Case, operands: Operands) -> Window:
    """kiln-bench spells out every axis of a descriptor, or only the first if they are all alike."""
    keys = {key: int(number) for key, number in re.findall("([a-z]+)(-?[0-9]+)", case.words[-1].partition("_n")[0])}
    inputs, outputs = operands["src"].dims[2:], operands["dst"].dims[2:]
    axes = "dhw"[-len(inputs) :]

    def along_axes(letter: str, default: int) -> list[int]:
        return [keys.get(letter + axis, keys.get(letter + axes[0], default)) for axis in axes]

    window = Window(along_axes("k", 1), along_axes("s", 1), along_axes("p", 0), [gap + 1 for gap in along_axes("d", 0)])
    for size, output, taps, stride, padding, dilation in zip(inputs, outputs, *astuple(window), strict=True):
        even = (size + 2 * padding - (taps - 1) * dilation - 1) // stride + 1
        if padding < 0 or (output != even and not case.option("ceil-mode")):
            raise NotImplementedError("padding that is negative, or differs between the ends")
    return window


def convolution(case: Case, operands: Operands) -> Computation:
    reject_coefficients(operands)
    window = window_of(case, operands)
    groups = operands["src"].dims[1] // operands["wei"].dims[1]
    function = (functional.conv1d, functional.conv2d, functional.conv3d)[len(window.kernel) - 1]
    options = (window.stride, window.padding, window.dilation, groups)
    return finished(case, lambda tensors: function(tensors["src"], tensors["wei"], tensors.get("bia"), *options))


def pooling(case: Case, operands: Operands) -> Computation:
    window = window_of(case, operands)
    algorithm = case.option("alg", "max")
    options: dict[str, object] = {"ceil_mode": bool(case.option("ceil-mode"))}
    if algorithm == "max":
        options["dilation"] = window.dilation
    elif max(window.dilation) > 1:
        raise NotImplementedError("a dilated average")
    else:
        options["count_include_pad"] = algorithm == "avg_p"
    function = getattr(functional, f"{algorithm[:3]}_pool{len(window.kernel)}d")
    sizes = (window.kernel, window.stride, window.padding)
    return finished(case, lambda tensors: function(tensors["src"], *sizes, **options))


def reduction(case: Case, operands: Operands) -> Computation:
    algorithm = case.option("alg", "sum").lower()
    src, dst = operands["src"], operands["dst"]
    axes = [axis for axis, size in enumerate(src.dims) if size != dst.dims[axis]]
    if not axes or algorithm not in ("sum", "mean", "max", "min"):
        raise NotImplementedError(f"{algorithm} over the axes {axes}")
    if algorithm in ("max", "min"):
        extreme = torch.amax if algorithm == "max" else torch.amin
        return finished(case, lambda tensors: extreme(tensors["src"], dim=axes, keepdim=True))
    fold = torch.sum if algorithm == "sum" else torch.mean
    # PyTorch widens 16-bit floats within the kernel; any other conversion would be a pass over the source.
    dtype = torch.float32 if dst.type == "f32" else None
    return finished(case, lambda tensors: fold(tensors["src"], dim=axes, keepdim=True, dtype=dtype))


def reorder(case: Case, operands: Operands) -> Computation:
    reject_coefficients(operands)
    return finished(case, lambda tensors: tensors["src"], always_copies=True)


def eltwise(case: Case, _operands: Operands) -> Computation:
    step = post_op(":".join(case.option(name) for name in ("alg", "alpha", "beta")), "")
    return finished(case, lambda tensors: step(tensors["src"], tensors))


def binary(case: Case, operands: Operands) -> Computation:
    reject_coefficients(operands)
    step = post_op(case.option("alg", "add"), "src1")
    return finished(case, lambda tensors: step(tensors["src"], tensors))


def softmax(case: Case, operands: Operands) -> Computation:
    reject_coefficients(operands)
    function = torch.log_softmax if case.option("alg") == "logsoftmax" else torch.softmax
    axis = int(case.option("axis", "1"))
    return finished(case, lambda tensors: function(tensors["src"], axis))


def reject_statistics(operands: Operands) -> None:
    reject_coefficients(operands)
    if "variance" in operands:
        raise NotImplementedError("statistics as inputs or outputs; say --dir=FWD_I")


def layer_norm(case: Case, operands: Operands) -> Computation:
    reject_statistics(operands)
    shape = operands["src"].dims[-1:]

    def centred(tensors: Tensors) -> torch.Tensor:
        return functional.layer_norm(tensors["src"], shape, tensors.get("wei"), tensors.get("bia"), EPSILON)

    def rms(tensors: Tensors) -> torch.Tensor:
        value = functional.rms_norm(tensors["src"], shape, tensors.get("wei"), EPSILON)
        return value + tensors["bia"] if "bia" in tensors else value

    return finished(case, rms if "M" in case.option("flags") else centred)


def group_norm(case: Case, operands: Operands) -> Computation:
    reject_statistics(operands)
    groups = int(re.split("[a-z]+", case.words[-1])[1])
    return finished(
        case,
        lambda tensors: functional.group_norm(tensors["src"], groups, tensors.get("wei"), tensors.get("bia"), EPSILON),
    )


def attention(case: Case, operands: Operands) -> Computation:
    if "key_lengths" in operands or "block_table" in operands or case.option("window") or case.option("causal"):
        raise NotImplementedError("the options that only Kiln has")
    _, heads, queries, _ = operands["query"].dims
    _, key_heads, keys, _ = operands["key"].dims
    causal = case.option("mask").removeprefix("causal_")
    scale = case.option("scale", "mul")
    options = {
        "is_causal": causal == "top_left" or (causal == "bottom_right" and queries == keys),
        "scale": None if scale in ("mul", "div") else float(scale),
        "enable_gqa": heads != key_heads,
    }
    # A lone query at the last key sees them all.
    bias = causal_lower_right(queries, keys) if causal == "bottom_right" and queries not in (1, keys) else None

    def attend(tensors: Tensors) -> torch.Tensor:
        query, key, value = tensors["query"], tensors["key"], tensors["value"]
        return functional.scaled_dot_product_attention(query, key, value, tensors.get("mask", bias), **options)

    # Its kernels choose the result's layout, and a copy to the destination's would not be attention's cost.
    return finished(case, attend) if case.option("attr-post-ops") else attend


DRIVERS: dict[str, Callable[[Case, Operands], Computation]] = {
    "binary": binary,
    "conv": convolution,
    "eltwise": eltwise,
    "gnorm": group_norm,
    "lnorm": layer_norm,
    "matmul": matmul,
    "pool": pooling,
    "reduction": reduction,
    "reorder": reorder,
    "sdpa": attention,
    "softmax": softmax,
}
