"""The ATen operations of a backward pass that are Kiln's, found in the joint graph of both passes.

Kiln's passes save less than ATen's: no indices of maxima, and no logarithms of attention's sums. Its norms save a
variance where ATen's save a reciprocal deviation, so a norm's two passes are taken together or not at all.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from .. import functions, recipes
from ..backward import recipes as backward
from . import convolutions
from .nodes import arguments, is_aten, is_usable, name_of, same_sizes, value
from .primitives import (
    Options,
    Primitive,
    attention,
    convolution_options,
    epsilon_of,
    has_usable_inputs,
    is_constant,
    pool,
)

Results = dict[int, Node]


def _results(node: Node) -> Results:
    """Those in use, by position; or none, unless Kiln could write them all."""
    if not isinstance(value(node), tuple | list):
        return {0: node} if is_usable(node) else {}
    found: dict[Any, Node] = {user.args[1]: user for user in node.users if user.target is operator.getitem}
    return found if len(found) == len(node.users) and all(map(is_usable, found.values())) else {}


def _gradient(name: str, recipe: tuple[Any, ...], arrays: list[Any], node: Node, *results: Node) -> Primitive:
    first, *others = results
    return Primitive(name, recipe, arrays, takes_post_ops=False, nodes=[node, first], others=others)


def _wanted(results: Results, *names: str) -> tuple[tuple[str, ...], list[Node]]:
    return tuple(names[which] for which in sorted(results)), [results[which] for which in sorted(results)]


def _convolution(node: Node, given: dict[str, Any], results: Results) -> list[Primitive]:
    """The source's gradient is a convolution of its own, so that what follows it can be its post-op."""
    gradient, src, weights = given["grad_output"], given["input"], given["weight"]
    options = convolution_options(given)
    if options is None:
        return []
    found = []
    if 0 in results:
        recipe: tuple[Any, ...] = (convolutions.src_gradient, *options)
        nodes = [node, results.pop(0)]
        found.append(
            Primitive(
                "convolution_backward_src", recipe, [gradient, weights, src], prefers_channels_last=True, nodes=nodes
            )
        )
    if 2 in results and (given["transposed"] or 1 not in results):
        recipe = (recipes.reduce, "sum", (0, *range(2, value(src).ndim)), False, 2, 0)
        found.append(_gradient("sum", recipe, [gradient], node, results.pop(2)))
    if results:
        # A deconvolution's weights are those of the convolution that leads back from its result.
        images = [src, gradient] if given["transposed"] else [gradient, src]
        wanted, made = _wanted(results, "src", "weights", "bias")
        recipe = (backward.convolution, wanted, (*options[:3], False, "automatic"))
        found.append(_gradient("convolution_backward_weights", recipe, [*images, weights, None], node, *made))
    return found


def _pool(node: Node, given: dict[str, Any], results: Results) -> list[Primitive]:
    forward = pool(node, given, Options())
    if forward is None:
        return []
    if "indices" in given:
        # They must be what the backward pass will find again.
        source: Any = given["indices"].args[0] if given["indices"].target is operator.getitem else None
        if (
            not is_aten(source, name_of(node).removesuffix("_backward"))
            or pool(source, arguments(source), Options()) != forward
        ):
            return []
    arrays = [given["grad_output"], given["self"]]
    primitive = _gradient(f"{forward.name}_backward", (backward.of_source, forward.recipe), arrays, node, node)
    primitive.keeps_order = True
    return [primitive]


def _softmax(node: Node, given: dict[str, Any], results: Results) -> list[Primitive]:
    forward = (recipes.softmax, given["dim"], "log_softmax" if "log" in name_of(node) else "softmax")
    arrays = [given["grad_output"], given["output"]]
    return (
        [_gradient("softmax_backward", (backward.of_result, forward), arrays, node, node)] if value(node).ndim else []
    )


def _attention(node: Node, given: dict[str, Any], results: Results) -> list[Primitive]:
    forward = attention(node, given, Options())
    if forward is None:
        return []
    wanted, made = _wanted(results, "query", "key", "value")
    recipe = (backward.attention, wanted, forward.recipe[1:])
    return [_gradient("attention_backward", recipe, [given["grad_out"], *forward.arrays[:4]], node, *made)]


def _norm_gradient(node: Node, options: tuple[Any, ...], mean: Node | None, variance: Node) -> list[Primitive]:
    given, results = arguments(node), _results(node)
    if not results or not has_usable_inputs(node, [given["grad_out"], given["input"], given["weight"], mean, variance]):
        return []
    name, gradient, dst = f"{options[0]}_norm_backward", given["grad_out"], None
    if is_aten(gradient, "threshold_backward") and len(gradient.users) == 1:
        inner, result, threshold = arguments(gradient).values()
        # After a convolution, the ReLU's slope is a post-op, which reads its result once and not twice.
        follows_convolution = inner.target is operator.getitem and is_aten(inner.args[0], "convolution_backward")
        fits = all(is_usable(each) and same_sizes(value(each).shape, value(gradient).shape) for each in (inner, result))
        if threshold == 0 and fits and not follows_convolution:
            name, gradient, dst = f"threshold_backward+{name}", inner, result
    wanted, made = _wanted(results, "src", "weights", "bias")
    if "weights" in wanted and given["weight"] is None:
        return []
    arrays = [gradient, given["input"], mean, variance, given["weight"], None, dst]
    primitive = _gradient(name, (backward.normalize, wanted, options), arrays, node, *made)
    primitive.keeps_order = options[0] in ("group", "batch")
    return [primitive]


def _frozen_batch_norm(node: Node, given: dict[str, Any], results: Results) -> list[Primitive]:
    if given["train"] or given["running_var"] is None:
        return []
    return _norm_gradient(node, ("batch", given["eps"], 1, True), given["running_mean"], given["running_var"])


def _with_running_statistics(momentum: float, run: Any, means: Any, variances: Any, src: Any, *rest: Any) -> Any:
    dst, mean, variance = run(src, *rest)
    count = src.numel() // len(mean)
    unbiased = momentum * count / max(count - 1, 1)
    means = functions.sum((means, mean), (1 - momentum, momentum), dtype=means.dtype)
    variances = functions.sum((variances, variance), (1 - momentum, unbiased), dtype=variances.dtype)
    return dst, mean, variance, means, variances


def _norm(node: Node, given: dict[str, Any], results: Results) -> list[Primitive]:
    """A norm that works out its statistics, and its backward pass if it has one."""
    kind = next(each for each in ("layer", "rms", "group", "batch") if each in name_of(node))
    src, weights, bias = given["input"], given["weight"], given.get("bias")
    statistics = [results.get(1)] if kind == "rms" else [results.get(1), results.get(2)]
    readers = {user for each in statistics if each is not None for user in each.users}
    if 0 not in results or len(given.get("normalized_shape", [0])) != 1:
        return []
    if not (given["training"] if kind == "batch" else readers):
        return []
    options = (kind, epsilon_of(given), given.get("group", 1))
    forward = Primitive(f"{kind}_norm", (recipes.normalize, *options), [src, weights, bias], nodes=[node, results[0]])
    forward.keeps_order, forward.statistics = kind in ("group", "batch"), statistics
    if given.get("running_var") is not None:
        if not name_of(node).endswith("functional") or not is_constant(given["momentum"]):
            return []
        forward.statistics = [*statistics, results.get(3), results.get(4)]
        forward.wrapper = (
            partial(_with_running_statistics, given["momentum"]),
            [given["running_mean"], given["running_var"]],
        )
    if not readers:
        return [forward]

    reader, *more = readers
    if more or not is_aten(reader, "_fused_rms_norm_backward" if kind == "rms" else f"native_{kind}_norm_backward"):
        return []
    read = arguments(reader)
    mean, variance = read.get("mean", read.get("save_mean")), read.get("rstd", read.get("save_invstd"))
    if [mean, variance][-len(statistics) :] != statistics or read["input"] is not src:
        return []
    gradient = _norm_gradient(reader, (*options, False), mean, variance)
    return [forward, *gradient] if gradient else []


_RULES: dict[str, Callable[[Node, dict[str, Any], Results], list[Primitive]]] = {
    name: rule
    for rule, names in {
        _convolution: "convolution_backward",
        _pool: "max_pool2d_with_indices_backward max_pool3d_with_indices_backward avg_pool2d_backward "
        "avg_pool3d_backward",
        _softmax: "_softmax_backward_data _log_softmax_backward_data",
        # On CUDA, PyTorch's backward pass of attention is one fused kernel, and Kiln's is several.
        _attention: "_scaled_dot_product_flash_attention_for_cpu_backward",
        _frozen_batch_norm: "native_batch_norm_backward",
        _norm: "native_layer_norm _fused_rms_norm native_group_norm _native_batch_norm_legit "
        "_native_batch_norm_legit_functional",
    }.items()
    for name in names.split()
}
_UNREAD = ("indices", "save_mean", "save_invstd")


def training_primitives_at(node: Node) -> list[Primitive]:
    """All that take this node's place; and for a norm, the place of its backward pass."""
    if not is_aten(node, *_RULES):
        return []
    given, results = arguments(node), _results(node)
    inputs = [each for name, each in given.items() if isinstance(each, Node) and name not in _UNREAD]
    if not results or not has_usable_inputs(node, [each for each in inputs if isinstance(value(each), torch.Tensor)]):
        return []
    found = _RULES[name_of(node)](node, given, results)
    return found if all(is_constant(each.recipe) for each in found) else []
