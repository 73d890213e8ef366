"""The first call with each mix of types, shapes and strides: from arrays to a plan. `_core.call` keeps the outcome.

A recipe is a hashable tuple: a function, then its options. The function takes a `Result`, the options, and a `Tensor`
or None for each array, and returns a description made of those tensors or of views of them.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import ml_dtypes
import numpy

from . import _core
from .descriptions import Description
from .post import Accumulate, Dropout, PostOp
from .tensor import DTYPE_NAMES, Tensor, dense_in, dense_like, type_name, with_rank

# How to get an array to write, and what to do with it afterwards, if anything.
Allocator = tuple[Callable[[], object], Callable[[Any], object] | None]

_Recipe = TypeVar("_Recipe", bound=Callable[..., object])


def takes(names: str | Callable[..., Sequence[str]]) -> Callable[[_Recipe], _Recipe]:
    """Names a recipe's arrays, for errors: as words, or by a function of its options. One that may be None ends in "?",
    and a list that takes all the rest in "*". A first name that ends in "!" stands for `out`, which is then needed."""

    def named(recipe: _Recipe) -> _Recipe:
        vars(recipe)["array_names"] = (lambda *_: names.split()) if isinstance(names, str) else names
        return recipe

    return named


class Prepared(NamedTuple):
    plan: _core.Plan
    slots: list[tuple[str, int, bool]]  # Each argument, the position of its array, and whether that is written.
    results: Sequence[Allocator] = ()  # Empty if the caller gave `out`. A call returns several as a tuple.
    src_dims: Sequence[int] = ()
    weights_dims: Sequence[int] = ()
    result_name: str = "out"
    fills_workspace: bool = False


@dataclass
class Result:
    """Describes what a call returns: the caller's `out` or a new array, and then any other new arrays."""

    tensor: Tensor | None
    type: str | None
    device: _core.Device
    order: tuple[int, ...] | None = None  # Of a new array's axes, whatever the recipe would choose.
    forms: Sequence[tuple[str, tuple[int, ...]] | None] = ()  # The same, after a type, for the first few of the others.
    others: list[Tensor] = field(default_factory=list)
    first_position: int = 0  # Of the others, among the call's arrays.

    def __call__(self, shape: tuple[int, ...], type: str, like: Tensor | None = None) -> Tensor:
        """`type` serves unless the caller chose one. A new array's axes are in the order of `like`'s."""
        if self.tensor is None:
            strides = dense_like(shape, like) if self.order is None else dense_in(shape, self.order)
            self.tensor = Tensor(self.type or type, shape, strides)
        if self.tensor.dims != shape:
            raise ValueError(f"out has the shape {self.tensor.dims}, but the result has {shape}")
        if self.type not in (None, self.tensor.type):
            raise TypeError(f"dtype is {self.type}, but out has the type {self.tensor.type}")
        return self.tensor

    def another(self, shape: tuple[int, ...], type: str, like: Tensor | None = None) -> Tensor:
        """The same for each result after the first."""
        count = len(self.others)
        form = self.forms[count] if count < len(self.forms) else None
        strides = dense_like(shape, like) if form is None else dense_in(shape, form[1])
        self.others.append(Tensor(form[0] if form else type, shape, strides, position=self.first_position + count))
        return self.others[-1]


def numpy_dtype(type: str) -> "numpy.dtype[Any]":
    return numpy.dtype(getattr(ml_dtypes, DTYPE_NAMES[type], DTYPE_NAMES[type]))


def _allocator(model: object, tensor: Tensor, device: _core.Device) -> Allocator:
    """For an array of the model's kind."""
    own = partial(_core.Array.empty, tensor, device)
    strides = tensor.strides
    if isinstance(model, _core.Array) or tensor.type not in DTYPE_NAMES or strides is None:
        return own, None
    if isinstance(model, numpy.ndarray):
        dtype = numpy_dtype(tensor.type)
        in_bytes = tuple(stride * dtype.itemsize for stride in strides)
        return partial(cast(Any, numpy.ndarray), tensor.shape, dtype, None, 0, in_bytes), None
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.Tensor):
        dtype = getattr(torch, DTYPE_NAMES[tensor.type])
        if device.kind == "cpu":
            # What PyTorch's own compiled code allocates with. It passes the dispatcher by, and takes a third as long.
            return partial(torch._C._dynamo.guards._empty_strided_cpu, tensor.shape, strides, dtype), None
        return partial(torch.empty_strided, tensor.shape, strides, dtype=dtype, device=model.device), None
    # Other libraries' arrays may be immutable, so they take over memory that is already written.
    namespace = getattr(model, "__array_namespace__", lambda: sys.modules[type(model).__module__.partition(".")[0]])()
    return own, getattr(namespace, "from_dlpack", None)


def post_op_fields(op: object) -> tuple[list[str], ...]:
    """The names of its options, of its arrays, and of its tuples of arrays."""
    if not isinstance(op, PostOp):
        raise TypeError(f"post_ops has {op!r}; each must come from kiln.post")
    options = [each.name for each in fields(op) if each.name not in op._operands + op._lists]
    return options, list(op._operands), list(op._lists)


def slots_of(description: Description) -> list[tuple[str, int, bool]]:
    results = description.results()
    stages = (description, getattr(description, "depthwise", None))
    masks = [op.mask for each in stages for op in getattr(each, "post_ops", ()) if isinstance(op, Dropout)]
    slots = []
    for name, tensor in description.tensors():
        if tensor.position is None and name not in results:
            raise RuntimeError(f"the recipe's {name} describes none of the call's arrays")
        slots.append((name, tensor.position or 0, name in results or any(tensor is mask for mask in masks)))
    return slots


def _names(recipe: tuple[Any, ...], post_ops: Sequence[PostOp], count: int) -> list[str]:
    """One for each of a call's arrays, as `takes` writes them."""
    added = []
    for which, op in enumerate(post_ops):
        kinds = (
            ["seed_and_offset of {}", "mask of {}?"]
            if isinstance(op, Dropout)
            else ["operand of {}"] * len(op.operands())
        )
        added += ["the " + kind.format(f"post_ops[{which}]") for kind in kinds]
    count -= 1 + len(added)
    describe, *options = recipe
    if not hasattr(describe, "array_names"):
        return ["out?", *(f"array {which}?" for which in range(count)), *added]
    own: list[str] = list(describe.array_names(*options))
    out = own.pop(0)[:-1] if own and own[0].endswith("!") else "out?"
    if own and own[-1].endswith("*"):
        rest = own.pop()[:-1]
        if count == len(own):
            raise ValueError(f"{rest} is empty; it needs an array or more")
        own += [f"{rest}[{which}]" for which in range(count - len(own))]
    return [out, *own, *added]


def _described(arrays: list[object], names: list[str]) -> tuple[list[Tensor | None], _core.Device]:
    tensors: list[Tensor | None] = []
    devices: dict[str, _core.Device] = {}
    for position, (array, name) in enumerate(zip(arrays, names, strict=True)):
        if array is None and name.endswith("?"):
            tensors.append(None)
            continue
        if array is None:
            raise TypeError(f"{name} is None; it must be an array")
        tensor, devices[name.rstrip("?")] = _core.describe(array, name.rstrip("?"))
        tensors.append(replace(tensor, position=position))
    (first, device), *others = devices.items()
    for name, other in others:
        if other != device and not other.kind == device.kind == "cpu":
            raise ValueError(f"{first} is on {device} but {name} is on {other}; they must be on one device")
    return tensors, device


def _lifted(op: PostOp, rank: int) -> PostOp:
    """The operands of a dropout do not broadcast."""
    return op if isinstance(op, Dropout) else op.with_operands(with_rank(each, rank) for each in op.operands())


def prepare(recipe: tuple[Any, ...], dtype: object, post_ops: Sequence[PostOp], arrays: list[object]) -> Prepared:
    """`arrays` has the caller's `out` or None, the recipe's arrays, and the post-ops'."""
    names = _names(recipe, post_ops, len(arrays))
    (out, *tensors), device = _described(arrays, names)
    own = len(tensors) - sum(len(op.operands()) for op in post_ops)
    result = Result(out, None if dtype is None else type_name(dtype), device, first_position=len(arrays))
    describe, *options = recipe
    description = describe(result, *options, *tensors[:own])
    if isinstance(description, Prepared):
        return description
    if out is None and any(isinstance(op, Accumulate) for op in post_ops):
        raise ValueError("Accumulate adds to what the result held, so it needs out=")
    if post_ops:
        operands = iter(tensors[own:])
        added = tuple(_lifted(op.with_operands(operands), len(description.dst.dims)) for op in post_ops)
        description = replace(description, post_ops=description.post_ops + added)
    plan = _core.make_plan(description, device, 0, False)
    description.check()
    assert result.tensor is not None and (out is None or not result.others)
    new = [result.tensor, *result.others] if out is None else []
    slots = slots_of(description)
    return Prepared(
        plan,
        slots,
        [_allocator(arrays[1], tensor, device) for tensor in new],
        fills_workspace=getattr(description, "keeps_workspace", False),
    )
