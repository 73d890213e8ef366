"""What the nodes of an ATen graph say about their values. Sizes may be symbols."""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true, sym_eq

FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def value(node: Node) -> Any:
    """Its example, which has no data."""
    return node.meta.get("val")


def is_usable(node: object, types: tuple[torch.dtype, ...] = FLOATS) -> bool:
    """Whether it is a tensor of one of these types that Kiln can take."""
    tensor = value(node) if isinstance(node, Node) else None
    return (
        isinstance(tensor, torch.Tensor)
        and tensor.dtype in types
        and tensor.layout == torch.strided
        and tensor.device.type in ("cpu", "cuda")
        and not tensor.is_neg()
        and tensor.ndim <= 12
        and not free_unbacked_symbols(tensor)
        and not statically_known_true(tensor.numel() == 0)
    )


def same_sizes(a: Any, b: Any) -> bool:
    return len(a) == len(b) and bool(statically_known_true(sym_eq(tuple(a), tuple(b))))


def order_of(node: Node) -> tuple[int, ...]:
    """Its axes, slowest first."""
    tensor = value(node)

    def example(size: Any) -> int:
        return size if isinstance(size, int) else int(size.node.hint)

    return tuple(sorted(range(tensor.ndim), key=lambda a: (-example(tensor.stride(a)), -example(tensor.size(a)))))


def arguments(node: Node) -> dict[str, Any]:
    """All of an ATen call's, by name."""
    schema = getattr(node.target, "_schema").arguments  # noqa: B009
    given = {each.name: argument for each, argument in zip(schema, node.args, strict=False)}
    return {each.name: each.default_value for each in schema} | given | dict(node.kwargs)


def name_of(node: Node) -> str:
    """Its operation, without the namespace or the overload."""
    return str(getattr(node.target, "_opname", None) or getattr(node.target, "__name__", node.target))


def is_aten(node: object, *names: str) -> bool:
    return isinstance(node, Node) and getattr(node.target, "namespace", None) == "aten" and name_of(node) in names
