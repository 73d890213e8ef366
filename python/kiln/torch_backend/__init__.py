"""The back end of `torch.compile(model, backend="kiln")`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.descriptors import ParamAOTInput
from torch._functorch.partitioners import default_partition
from torch.fx import GraphModule

from . import reporting
from .packing import repack
from .primitives import Options
from .reporting import Report, profile, report
from .rewriting import rewrite, streamline

__all__ = ["Report", "backend", "profile", "repack", "report"]

# By their bits: the type of quantised weights, and how many of a column share a scale by default.
_QUANTIZED: dict[object, tuple[str | None, int | None]] = {None: (None, None), 8: ("s8", 128), 4: ("u4", 32)}


def _compiled(module: GraphModule, _: object = None) -> Callable[[list[Any]], Any]:
    streamline(module)
    reporting.graphs.add(module)

    def run(inputs: list[Any]) -> Any:
        return reporting.Timer(module).boxed_run(inputs) if reporting.profiles else module.forward(inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _partition(joint: GraphModule, inputs: Any, **options: Any) -> Any:
    """Both passes are rewritten as one graph, so that they agree on what is saved and on its layout. Weights change at
    every step, so none is packed."""
    rewrite(joint, Options())
    return default_partition(joint, inputs, **options)


def _keep_attention_whole(module: GraphModule) -> None:
    """On CUDA, PyTorch takes an attention apart unless its mask's rows are contiguous."""
    for node in module.graph.find_nodes(op="call_function", target=torch.nn.functional.scaled_dot_product_attention):
        mask = node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask")
        if mask is not None and mask.meta["example_value"].stride(-1) != 1:
            with module.graph.inserting_before(node):
                node.replace_input_with(mask, module.graph.call_method("contiguous", (mask,)))
    module.recompile()


def backend(
    module: GraphModule, inputs: Sequence[Any], *, options: dict[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """`options` may have "weight_bits", 8 or 4, to quantise the weights of linear layers, and their "group_size"."""
    given = dict(options or {})
    bits, group_size = given.pop("weight_bits", None), given.pop("group_size", None)
    if given or mode is not None:
        raise ValueError(f"Kiln has no modes, and its options are weight_bits and group_size, not {mode or given}")
    if bits not in _QUANTIZED:
        raise ValueError(f"weight_bits is {bits!r}; it must be 8 or 4")
    if group_size is not None and (bits is None or not isinstance(group_size, int) or group_size <= 0):
        raise ValueError(f"group_size is {group_size!r}; it must be a positive int, and needs weight_bits")
    quantized_type, usual_group_size = _QUANTIZED[bits]
    learned = {position for position, each in enumerate(inputs) if isinstance(each, torch.nn.Parameter)}

    def is_parameter(origin: Any) -> bool:
        # With the default back end's freezing switched on, parameters come as the graph's own.
        return isinstance(origin, ParamAOTInput) or getattr(origin, "idx", None) in learned

    def inference(graph: GraphModule, _: Sequence[Any]) -> Any:
        placeholders = graph.graph.find_nodes(op="placeholder")
        metadata: Any = torch._guards.TracingContext.get().fw_metadata
        state = frozenset(placeholders[position] for position in metadata.static_input_indices)
        parameters = frozenset(node for node in state if is_parameter(node.meta["desc"]))
        rewrite(graph, Options(parameters, state - parameters, quantized_type, group_size or usual_group_size))
        return _compiled(graph)

    _keep_attention_whole(module)
    compiler = aot_autograd(fw_compiler=_compiled, inference_compiler=inference, partition_fn=_partition)
    compiled: Callable[..., Any] = compiler(module, inputs)
    return compiled
