"""Replaces what Kiln can do in a functional ATen graph with calls of its kernels."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._core import call
from ..descriptions import Description, Reorder
from ..dispatch import Result
from ..post import Custom
from ..recipes import broadcast
from ..tensor import expanded, type_name, with_rank
from .nodes import is_aten, name_of, order_of, same_sizes, value
from .pointwise import Chain, is_pointwise
from .primitives import Options, Primitive, primitive_at

_MOST_INPUTS = 8  # Each is a stream from memory, and a register that holds its address.
_VIEW_METHODS = {"_unsafe_view": "view"} | {name: name for name in ("view", "transpose", "permute", "expand")}


@dataclass(frozen=True, eq=False)
class _Kernel:
    """A recipe, or else a copy, followed by a chain. It is hashed on every call, so equal ones are one object."""

    recipe: tuple[Any, ...] | None
    chain: Chain | None
    chain_inputs: int
    order: tuple[int, ...]

    def __call__(self, result: Result, *tensors: Any) -> Description:
        result.order = self.order
        count = len(tensors) - self.chain_inputs
        description: Description
        if self.recipe is None:
            dst = result(broadcast(*(each.shape for each in tensors)), "f32")
            description = Reorder(src=with_rank(expanded(tensors[0], dst.shape), 1), dst=with_rank(dst, 1))
        else:
            description = self.recipe[0](result, *self.recipe[1:], *tensors[:count])
        if self.chain is None:
            return description
        inputs = tuple(with_rank(each, len(description.dst.dims)) for each in tensors[count:])
        return replace(description, post_ops=(Custom(self.chain, inputs),))


_kernel = cache(_Kernel)


def _runner(name: str, kernel: _Kernel, dtype: torch.dtype, primitive: Primitive | None) -> Callable[..., Any]:
    recipe, type = (kernel,), type_name(dtype)
    packer = primitive.packer if primitive else None
    count = len(primitive.arrays) - 1 if primitive else 0

    def run(*arrays: Any) -> Any:
        return call(recipe, type, (), None, *arrays)

    def run_packed(src: Any, *rest: Any) -> Any:
        assert packer is not None
        return call(recipe, type, (), None, src, None, None, *packer(src, rest[:count]), *rest[count:])

    chosen = run if packer is None else run_packed
    chosen.__name__ = "".join(letter if letter.isalnum() else "_" for letter in name)
    return chosen


class _Rewriter:
    def __init__(self, module: GraphModule, options: Options) -> None:
        self._graph = module.graph
        self._graph.eliminate_dead_code()
        self._positions = {node: position for position, node in enumerate(self._graph.nodes)}
        self._primitives: dict[Node, Primitive] = {}  # By their results.
        self._covered: set[Node] = set()
        for node in self._graph.nodes:
            if node not in self._covered and (primitive := primitive_at(node, options)):
                self._primitives[primitive.nodes[-1]] = primitive
                self._covered.update(primitive.nodes)
        # The results whose axes are not in the order that PyTorch would give them, with the order that they have.
        self._reordered: dict[Node, tuple[int, ...]] = {}

    def run(self) -> None:
        groups = []
        for node in reversed(self._graph.nodes):
            if node in self._primitives:
                groups.append((node, self._primitives.pop(node), list[Node]()))
            elif node not in self._covered and is_pointwise(node, is_last=True):
                groups.append((node, *self._grow(node)))
        emitted = [self._emit(*group) for group in reversed(groups)]
        for (result, _, _), new in zip(reversed(groups), emitted, strict=True):
            self._hand_over(result, new)
        self._graph.eliminate_dead_code()

    def _grow(self, last: Node) -> tuple[Any, list[Node]]:
        """The longest chain that ends here and has no other result, and the primitive that it can be a post-op of."""
        members, primitive = {last}, None
        waiting = [(-self._positions[each], each) for each in last.all_input_nodes]
        heapq.heapify(waiting)
        while waiting:
            node = heapq.heappop(waiting)[1]
            if node in members or not members.issuperset(node.users):
                continue
            # What is broadcast would be worked out many times, which only a comparison is cheap enough for.
            if not same_sizes(value(node).shape, value(last).shape) and value(node).dtype != torch.bool:
                continue
            if node in self._primitives:
                if primitive is None and self._primitives[node].takes_post_ops:
                    primitive = self._primitives.pop(node)
            elif is_pointwise(node, is_last=False) and len(self._inputs({node, *members})) <= _MOST_INPUTS:
                members.add(node)
                for each in node.all_input_nodes:
                    heapq.heappush(waiting, (-self._positions[each], each))
        self._covered.update(members)
        return primitive, sorted(members, key=self._positions.__getitem__)

    def _inputs(self, chain: Any) -> list[Node]:
        return list(dict.fromkeys(each for node in chain for each in node.all_input_nodes if each not in chain))

    def _emit(self, result: Node, primitive: Primitive | None, chain: list[Node]) -> Node:
        inputs = self._inputs(chain)
        if primitive is not None:
            first, arrays = primitive.nodes[-1], primitive.arrays
        else:
            first = max(inputs, key=lambda each: same_sizes(value(each).shape, value(result).shape))
            arrays = [first]
        others = [each for each in inputs if each is not first]

        order = order_of(result)
        rank = len(order)
        if primitive is not None and primitive.prefers_channels_last:
            order = (0, *range(2, rank), 1)
        elif (primitive is None or primitive.keeps_order) and arrays[0] in self._reordered:
            order = self._reordered[arrays[0]] if len(self._reordered[arrays[0]]) == rank else order
        if order != order_of(result):
            self._reordered[result] = order

        kernel = _kernel(
            primitive and primitive.recipe, Chain.of(chain, [first, *others]) if chain else None, len(others), order
        )
        name = "+".join(([primitive.name] if primitive else []) + [name_of(node) for node in chain])
        return self._add(result, name, _runner(name, kernel, value(result).dtype, primitive), [*arrays, *others])

    def _add(self, result: Node, name: str, function: Callable[..., Any], arrays: list[Any]) -> Node:
        with self._graph.inserting_after(result):
            new = self._graph.call_function(function, tuple(arrays))
        new.meta.update(val=value(result), kiln=name)
        return new

    def _hand_over(self, old: Node, new: Node) -> None:
        """Kiln's kernels take any layout. Everything else was traced for PyTorch's, and may depend on it."""
        old.replace_all_uses_with(new)
        if old not in self._reordered:
            return
        name = "reorder"
        restored = self._add(
            new, name, _runner(name, _kernel(None, None, 0, order_of(old)), value(old).dtype, None), [new]
        )
        new.replace_all_uses_with(restored, lambda user: "kiln" not in user.meta)


def rewrite(module: GraphModule, options: Options) -> None:
    """Each new node has its name in `meta["kiln"]`."""
    _Rewriter(module, options).run()
    for node in module.graph.nodes:
        # A tensor's own methods cost half as much to call, and a transformer has hundreds of views.
        # Autograd must not learn that an output is a view, if it was traced as none.
        if is_aten(node, *_VIEW_METHODS) and all(user.op != "output" for user in node.users):
            node.op, node.target = "call_method", _VIEW_METHODS[name_of(node)]
    module.recompile()
