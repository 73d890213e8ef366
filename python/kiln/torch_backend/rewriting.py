"""Replaces what Kiln can do in a functional ATen graph with calls of its kernels."""

import heapq
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._core import call
from ..descriptions import Description, Fusible, Reorder
from ..dispatch import Result
from ..post import Custom
from ..recipes import broadcast
from ..tensor import expanded, type_name, with_rank
from .gradients import training_primitives_at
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
    forms: tuple[tuple[str, tuple[int, ...]], ...] = ()  # The type and the order of each further result.

    def __call__(self, result: Result, *tensors: Any) -> Description:
        result.order, result.forms = self.order, self.forms
        count = len(tensors) - self.chain_inputs
        description: Description
        if self.recipe is None:
            dst = result(broadcast(*(each.shape for each in tensors)), "f32")
            description = Reorder(src=with_rank(expanded(tensors[0], dst.shape), 1), dst=with_rank(dst, 1))
        else:
            description = self.recipe[0](result, *self.recipe[1:], *tensors[:count])
        if self.chain is None:
            return description
        assert isinstance(description, Fusible)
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

    def run_wrapped(*arrays: Any) -> Any:
        assert primitive is not None and primitive.wrapper is not None
        return primitive.wrapper[0](run, *arrays)

    chosen = run_packed if packer else run_wrapped if primitive and primitive.wrapper else run
    chosen.__name__ = "".join(letter if letter.isalnum() else "_" for letter in name)
    return chosen


def _region(node: Node) -> list[object]:
    """Its pass, and its place among activation checkpoints. The partition into passes goes by these."""
    return [node.meta.get(key) for key in ("partitioner_tag", "recompute", "ac_graph_id")]


class _Rewriter:
    def __init__(self, module: GraphModule, options: Options) -> None:
        self._graph = module.graph
        self._graph.eliminate_dead_code()
        self._positions = {node: position for position, node in enumerate(self._graph.nodes)}
        self._primitives: dict[Node, Primitive] = {}  # By their results.
        self._covered: set[Node] = set()
        self._take_training()
        for node in self._graph.nodes:
            if node not in self._covered and (primitive := primitive_at(node, options)):
                self._take(primitive)
        # The results whose axes are not in the order that PyTorch would give them, with the order that they have.
        self._reordered: dict[Node, tuple[int, ...]] = {}

    def _take(self, primitive: Primitive) -> None:
        self._primitives[primitive.nodes[-1]] = primitive
        self._covered.update(primitive.nodes)

    def _take_training(self) -> None:
        """Their nodes are left with only the inputs that Kiln reads, so the forward pass need not make the others."""
        inputs: dict[Node, list[Node | None]] = {}
        for node in self._graph.nodes:
            for primitive in training_primitives_at(node):
                self._take(primitive)
                inputs.setdefault(primitive.nodes[0], []).extend(primitive.inputs())
        for node, read in inputs.items():
            node.args, node.kwargs = tuple(read), {}
        self._graph.eliminate_dead_code()
        # A result that only an unread input led to has gone.
        self._primitives = {result: each for result, each in self._primitives.items() if result.users}

    def run(self) -> None:
        groups = []
        for node in reversed(self._graph.nodes):
            if node in self._primitives:
                groups.append((node, self._primitives.pop(node), list[Node]()))
            elif node not in self._covered and is_pointwise(node, is_last=True):
                groups.append((node, *self._grow(node)))
        for old, new in [pair for group in reversed(groups) for pair in self._emit(*group)]:
            self._hand_over(old, new)
        self._graph.eliminate_dead_code()

    def _grow(self, last: Node) -> tuple[Any, list[Node]]:
        """The longest chain that ends here and has no other result, and the primitive that it can be a post-op of."""
        members, primitive = {last}, None
        waiting = [(-self._positions[each], each) for each in last.all_input_nodes]
        heapq.heapify(waiting)
        while waiting:
            node = heapq.heappop(waiting)[1]
            if node in members or not members.issuperset(node.users) or _region(node) != _region(last):
                continue
            # What is broadcast would be worked out many times, which only a comparison is cheap enough for.
            if not same_sizes(value(node).shape, value(last).shape) and value(node).dtype != torch.bool:
                continue
            if node in self._primitives:
                if primitive is None and self._can_wait(self._primitives[node], last):
                    primitive = self._primitives.pop(node)
            elif is_pointwise(node, is_last=False) and len(self._inputs({node, *members})) <= _MOST_INPUTS:
                members.add(node)
                for each in node.all_input_nodes:
                    heapq.heappush(waiting, (-self._positions[each], each))
        self._covered.update(members)
        return primitive, sorted(members, key=self._positions.__getitem__)

    def _can_wait(self, primitive: Primitive, last: Node) -> bool:
        """Whether it can run in the place of that node, with a post-op."""
        users = [user for each in primitive.further_results() if each is not None for user in each.users]
        return primitive.takes_post_ops and all(self._positions[user] > self._positions[last] for user in users)

    def _inputs(self, chain: Any) -> list[Node]:
        return list(dict.fromkeys(each for node in chain for each in node.all_input_nodes if each not in chain))

    def _emit(self, result: Node, primitive: Primitive | None, chain: list[Node]) -> list[tuple[Node, Node]]:
        """Gives each node that is replaced, and the new one."""
        inputs = self._inputs(chain)
        if primitive is not None:
            first, arrays = primitive.nodes[-1], primitive.inputs()
        else:
            shape = value(result).shape
            first = max(inputs, key=lambda each: (same_sizes(value(each).shape, shape), each in self._reordered))
            arrays = [first]
        others = [each for each in inputs if each is not first]

        order = order_of(result)
        rank = len(order)
        if primitive is not None and primitive.prefers_channels_last:
            order = (0, *range(2, rank), 1)
        elif primitive is None or primitive.keeps_order:
            orders = (self._reordered[each] for each in arrays if each in self._reordered)
            order = next((each for each in orders if len(each) == rank), order)
        if order != order_of(result):
            self._reordered[result] = order

        forms = tuple((type_name(value(each).dtype), order_of(each)) for each in primitive.others) if primitive else ()
        post_op = Chain.of(chain, [first, *others]) if chain else None
        kernel = _kernel(primitive and primitive.recipe, post_op, len(others), order, forms)
        name = "+".join(([primitive.name] if primitive else []) + [name_of(node) for node in chain])
        runner = _runner(name, kernel, value(result).dtype, primitive)
        if primitive is None or not primitive.further_results():
            return [(result, self._add(result, result, runner, [*arrays, *others], kiln=name))]

        results = [result, *primitive.further_results()]
        values = tuple(each and value(each) for each in results)
        place = result if chain else primitive.nodes[0]
        whole = self._add(place, result, runner, [*arrays, *others], kiln=name, val=values)
        used = [(which, each) for which, each in enumerate(results) if each is not None and each.users]
        return [(each, self._add(whole, each, operator.getitem, [whole, which])) for which, each in used]

    def _add(self, after: Node, like: Node, function: Callable[..., Any], arguments: list[Any], **meta: Any) -> Node:
        with self._graph.inserting_after(after):
            new = self._graph.call_function(function, tuple(arguments))
        new.meta = {key: each for key, each in like.meta.items() if key != "tensor_meta"} | meta
        return new

    def _hand_over(self, old: Node, new: Node) -> None:
        """Kiln's kernels take any layout. Everything else was traced for PyTorch's, and may depend on it."""
        old.replace_all_uses_with(new)
        if old not in self._reordered:
            return
        runner = _runner("reorder", _kernel(None, None, 0, order_of(old)), value(old).dtype, None)
        users = [user for user in new.users if "kiln" not in user.meta and not is_aten(user, "sym_size", "sym_numel")]
        # The backward pass makes its own copy, or the tensor would be saved in both layouts.
        late = [user for user in users if user.op != "output" and _region(user)[0] != _region(old)[0]]
        restored = self._add(new, old, runner, [new], kiln="reorder")
        for user in users:
            user.replace_input_with(new, restored)
        if late:
            first = min(late, key=self._positions.__getitem__)
            own = self._add(first.prev, first, runner, [new], kiln="reorder", val=value(old))
            for user in late:
                user.replace_input_with(restored, own)


def rewrite(module: GraphModule, options: Options) -> None:
    """The graph may be the joint one of a forward and a backward pass. Each call has its name in `meta["kiln"]`."""
    for node in module.graph.nodes:
        # Autograd puts these around what it saves, where they would hide one pass from the other.
        if is_aten(node, "detach", "alias") and all(user.op != "output" for user in node.users):
            node.replace_all_uses_with(node.args[0])
    _Rewriter(module, options).run()
    module.recompile()


def streamline(module: GraphModule) -> None:
    """Afterwards it takes one list of inputs, and empties it, so that each saved tensor is freed after its last use."""
    for node in module.graph.nodes:
        # A tensor's own methods cost half as much to call, and a transformer has hundreds of views.
        # Autograd must not learn that an output is a view, if it was traced as none.
        if is_aten(node, *_VIEW_METHODS) and all(user.op != "output" for user in node.users):
            node.op, node.target = "call_method", _VIEW_METHODS[name_of(node)]
    module.graph.set_codegen(torch.fx.graph._BoxedCodeGen())
    module.recompile()
