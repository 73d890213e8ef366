"""The ATen operations that are one of Kiln's primitives."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from .. import recipes
from . import convolutions
from .nodes import FLOATS, arguments, is_aten, is_usable, name_of, same_sizes, value
from .packing import ConvolutionPacker, Packer, linear_packer


@dataclass(frozen=True)
class Options:
    parameters: frozenset[Node] = frozenset()  # Those that are worth packing.
    buffers: frozenset[Node] = frozenset()  # The modules' other tensors, which may well change in every call.
    quantized_type: str | None = None
    group_size: int | None = None


@dataclass
class Primitive:
    """One call of a recipe, in place of some nodes."""

    name: str
    recipe: tuple[Any, ...]
    # With a packer: the source, and then the packer's sources.
    arrays: list[Node | None]
    packer: Packer | None = None
    takes_post_ops: bool = True
    prefers_channels_last: bool = False
    keeps_order: bool = False  # It is fastest if its result's axes are in the order of its sources'.
    # It makes the last of these. The others are not needed then.
    nodes: list[Node] = field(default_factory=list)
    # Its further results take the place of these: `others` as they were traced, and `statistics` in Kiln's own form.
    others: list[Node] = field(default_factory=list)
    statistics: list[Node | None] = field(default_factory=list)
    # A function to run in the call's place. It takes the call, these nodes' values, and then the arrays.
    wrapper: tuple[Callable[..., Any], list[Node]] | None = None

    def inputs(self) -> list[Node | None]:
        return [*(self.wrapper[1] if self.wrapper else ()), *self.arrays]

    def further_results(self) -> list[Node | None]:
        return [*self.others, *self.statistics]


def _only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _first_result(node: Node) -> Node | None:
    """Of an operation that has several, if no other is used."""
    user = _only_user(node)
    return user if user is not None and user.target is operator.getitem and user.args[1] == 0 else None


def _parameter_under(node: Any, options: Options) -> tuple[Node, bool] | None:
    """The parameter that the node is, perhaps cast once, and whether it is transposed."""
    is_transposed = is_cast = False
    while node not in options.parameters:
        if is_aten(node, "t") and value(node).ndim == 2:
            is_transposed = not is_transposed
        elif is_aten(node, "_to_copy") and not is_cast and is_usable(node.args[0]):
            if value(node.args[0]).device != value(node).device:
                return None
            is_cast = True
        else:
            return None
        node = node.args[0]
    return node, is_transposed


def _is_last_product(node: Node) -> bool:
    """Its errors go straight into the outputs. With 4 bits there, GPT-2 writes nonsense."""
    seen, waiting = {node}, [node]
    while waiting:
        for user in waiting.pop().users.keys() - seen:
            if is_aten(user, *_RULES) and _RULES[name_of(user)] in (_matmul, _convolution, attention):
                return False
            seen.add(user)
            waiting.append(user)
    return True


def _math(node: Node, settings: Any) -> str:
    return "tf32" if value(node).device.type == "cuda" and settings.fp32_precision == "tf32" else "strict"


def _matmul(node: Node, given: dict[str, Any], options: Options) -> Primitive | None:
    if given.get("alpha", 1) != 1 or given.get("beta", 1) != 1:
        return None
    has_bias = name_of(node) in ("addmm", "baddbmm")
    bias, src, weights = node.args[:3] if has_bias else (None, *node.args[:2])
    assert isinstance(src, Node) and isinstance(weights, Node) and isinstance(bias, Node | None)
    nodes = [node]
    # A layer of more dimensions is traced as a view, a product and a view back.
    after = _only_user(node)
    if after is not None and all(is_aten(each, "view", "_unsafe_view") for each in (src, after)):
        whole: Any = src.args[0]
        rows_agree = value(node).ndim == 2 <= value(whole).ndim and value(whole).dtype == value(src).dtype
        is_same = rows_agree and same_sizes(value(after).shape, (*value(whole).shape[:-1], value(node).shape[-1]))
        if is_same and value(after).dtype == value(node).dtype and (bias is None or value(bias).ndim <= 1):
            src, nodes = whole, [node, after]
    assert isinstance(src, Node)
    recipe = (recipes.matmul, _math(node, torch.backends.cuda.matmul), None)
    parameter = _parameter_under(weights, options) if value(weights).ndim == 2 else None
    if parameter is None:
        return Primitive("matmul", recipe, [src, None, None, weights, None, None, bias], nodes=nodes)
    type, group_size = options.quantized_type, options.group_size
    if type == "u4" and _is_last_product(node):
        type = "s8"
    packer = linear_packer(parameter[1], value(weights).dtype, type, group_size)
    name = "linear" if type is None else f"linear ({type})"
    return Primitive(name, recipe, [src, parameter[0], bias], packer, nodes=nodes)


def convolution_options(given: dict[str, Any]) -> tuple[Any, ...] | None:
    """Those of its recipe, from the arguments of either pass."""
    axes = value(given["input"]).ndim - 2
    stride, padding, dilation, extra = (
        tuple(given[name]) * (axes // len(given[name])) for name in ("stride", "padding", "dilation", "output_padding")
    )
    if not is_constant((padding, extra)):
        return None
    after = tuple(before - more for before, more in zip(padding, extra, strict=True)) if given["transposed"] else None
    math = _math(given["input"], torch.backends.cudnn.conv)
    return math, (stride, padding, after, dilation), given["groups"], given["transposed"], "automatic"


def _convolution(node: Node, given: dict[str, Any], options: Options) -> Primitive | None:
    src, weights, bias, groups, transposed = (given[n] for n in ("input", "weight", "bias", "groups", "transposed"))
    own = convolution_options(given)
    if own is None:
        return None
    parameter = _parameter_under(weights, options)
    if parameter is None:
        return Primitive("convolution", (convolutions.forward, *own), [src, weights, bias], prefers_channels_last=True)

    recipe = (recipes.convolution, *own)
    name, nodes, arrays, epsilon = "convolution", [node], [src, parameter[0], bias], None
    norm = _only_user(node)
    if norm is not None and (result := _first_result(norm)) is not None and (statistics := _given_statistics(norm)):
        sources = [statistics[each] for each in ("weight", "bias", "running_mean", "running_var")]
        if all(each is None or each in options.parameters or each in options.buffers for each in [bias, *sources]):
            name, nodes, arrays, epsilon = (
                "convolution+batch_norm",
                [node, norm, result],
                arrays + sources,
                statistics["eps"],
            )
    packer = ConvolutionPacker(recipe, groups, transposed, epsilon)
    return Primitive(name, recipe, arrays, packer, prefers_channels_last=True, nodes=nodes)


def _given_statistics(node: Node) -> dict[str, Any] | None:
    """The arguments of a batch norm that does not train."""
    if not is_aten(node, "_native_batch_norm_legit_no_training", "_native_batch_norm_legit", "cudnn_batch_norm"):
        return None
    given = arguments(node)
    if given.get("training") or given.get("running_var") is None:
        return None
    return given | {"eps": given.get("eps", given.get("epsilon"))}


def _batch_norm(node: Node, given: dict[str, Any], options: Options) -> Primitive | None:
    own = _given_statistics(node)
    if own is None:
        return None
    arrays = [own[name] for name in ("input", "weight", "bias", "running_mean", "running_var")]
    return Primitive("batch_norm", (recipes.normalization, "batch", own["eps"], 1, True), arrays, keeps_order=True)


def epsilon_of(norm: dict[str, Any]) -> Any:
    """An RMS norm's default is that of the type in which it sums."""
    return torch.finfo(torch.float32).eps if norm["eps"] is None else norm["eps"]


def _layer_norm(node: Node, given: dict[str, Any], options: Options) -> Primitive | None:
    if len(given["normalized_shape"]) != 1:
        return None
    kind = "rms" if "rms" in name_of(node) else "layer"
    arrays = [given["input"], given["weight"], given.get("bias"), None, None]
    return Primitive(f"{kind}_norm", (recipes.normalization, kind, epsilon_of(given), 1, False), arrays)


def _group_norm(node: Node, given: dict[str, Any], options: Options) -> Primitive | None:
    recipe = (recipes.normalization, "group", given["eps"], given["group"], False)
    return Primitive(
        "group_norm", recipe, [given["input"], given["weight"], given["bias"], None, None], keeps_order=True
    )


def attention(node: Node, given: dict[str, Any], options: Options) -> Primitive | None:
    tensors = [given["query"], given["key"], given["value"]]
    sizes = [value(each).shape[-1] for each in tensors]
    if given["dropout_p"] != 0 or not all(isinstance(size, int) and size <= 256 for size in sizes):
        return None
    mask = given.get("attn_mask", given.get("attn_bias"))
    corner = "bottom_right" if name_of(node) == "_scaled_dot_product_flash_attention" else "top_left"
    recipe = (recipes.attention, given["scale"], corner if given["is_causal"] else "none", 0)
    return Primitive("attention", recipe, [*tensors, mask, None, None])


def _softmax(node: Node, given: dict[str, Any], options: Options) -> Primitive | None:
    algorithm = {"_softmax": "softmax", "_log_softmax": "log_softmax", "_safe_softmax": "softmax_or_zero"}[
        name_of(node)
    ]
    return (
        Primitive("softmax", (recipes.softmax, given["dim"], algorithm), [given["self"]]) if value(node).ndim else None
    )


def pool(node: Node, given: dict[str, Any], options: Options) -> Primitive | None:
    axes = 3 if "3d" in name_of(node) else 2
    if value(given["self"]).ndim != axes + 2 or given.get("divisor_override") is not None:
        return None

    def per_axis(numbers: Any) -> tuple[int, ...]:
        own = (numbers,) if isinstance(numbers, int) else tuple(numbers)
        return own * (axes // len(own))

    kernel = per_axis(given["kernel_size"])
    sliding = (
        per_axis(given["stride"] or kernel),
        per_axis(given["padding"]),
        None,
        per_axis(given.get("dilation", 1)),
    )
    algorithm = "max" if "max" in name_of(node) else "average_with_padding" if given["count_include_pad"] else "average"
    return Primitive(
        f"{algorithm[:7]}_pool",
        (recipes.pool, algorithm, kernel, sliding, given["ceil_mode"]),
        [given["self"]],
        keeps_order=True,
    )


def _reduce(node: Node, given: dict[str, Any], options: Options) -> Primitive | None:
    algorithm, keeps = name_of(node).removeprefix("a"), bool(given.get("keepdim"))
    if value(given["self"]).ndim == 0:
        return None
    recipe = (recipes.reduce, algorithm, tuple(given.get("dim") or ()) or None, keeps, 2, 0)
    return Primitive(algorithm, recipe, [given["self"]], takes_post_ops=keeps)


_RULES: dict[str, Callable[[Node, dict[str, Any], Options], Primitive | None]] = {
    name: rule
    for rule, names in {
        _matmul: "mm addmm bmm baddbmm",
        _convolution: "convolution",
        _batch_norm: "_native_batch_norm_legit_no_training _native_batch_norm_legit cudnn_batch_norm",
        _layer_norm: "native_layer_norm _fused_rms_norm",
        _group_norm: "native_group_norm",
        attention: "_scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention "
        "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
        _softmax: "_softmax _log_softmax _safe_softmax",
        pool: "max_pool2d_with_indices max_pool3d_with_indices avg_pool2d avg_pool3d",
        _reduce: "sum mean amax amin",
    }.items()
    for name in names.split()
}


def is_constant(option: object) -> bool:
    return all(map(is_constant, option)) if isinstance(option, tuple) else not isinstance(option, Node)


def has_usable_inputs(node: Node, tensors: Sequence[Node | None]) -> bool:
    """The first is of floats, and on the device of these, which may also be masks."""
    first: Any = node.args[0]
    return is_usable(first) and all(
        each is None or (is_usable(each, (*FLOATS, torch.bool)) and value(each).device == value(first).device)
        for each in tensors
    )


def primitive_at(node: Node, options: Options) -> Primitive | None:
    """The primitive that starts at this node, if there is one."""
    if not is_aten(node, *_RULES):
        return None
    result = _first_result(node) if isinstance(value(node), tuple | list) else node
    tensors = [each for each in node.all_input_nodes if isinstance(value(each), torch.Tensor)]
    if result is None or not is_usable(result) or not has_usable_inputs(node, tensors):
        return None
    primitive = _RULES[name_of(node)](node, arguments(node), options)
    if primitive is None or not is_constant(primitive.recipe):
        return None
    primitive.nodes = primitive.nodes or list(dict.fromkeys([node, result]))
    return primitive
