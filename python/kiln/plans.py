"""Plans: a description, compiled once, and run on arrays that match it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from . import _core
from ._core import Array, Device, Workspace
from .descriptions import Description, Fusible, _Product
from .dispatch import Prepared, Result, slots_of, takes
from .functions import reorder
from .tensor import Coefficients, Tensor, same_memory

_LISTS = ("sources", "post_op_inputs")


class Plan:
    """A compiled primitive. It is immutable, and can run from many threads at once."""

    def __init__(self, compiled: _core.Plan, description: Description, device: Device) -> None:
        seen: dict[str, int] = defaultdict(int)

        def chosen(name: str, tensor: Tensor) -> Tensor:
            seen[name] += 1
            return compiled.tensor(name, seen[name] - 1) if tensor.layout == "any" else tensor

        self._compiled = compiled
        self.description = description.with_tensors(chosen)
        """With Kiln's choice in place of each layout of "any"."""
        self.device = device
        names = [name for name, _ in self.description.tensors()]
        self._counts = {name: names.count(name) for name in names}
        self._result = description.results()[0]
        self._names = tuple(name for name in self._counts if name != self._result)
        self._keywords = frozenset(self._counts)
        self._has_lists = not self._keywords.isdisjoint(_LISTS)
        self._array_names = [self._result] + [
            f"{name}[{which}]" if name in _LISTS else name
            for name in self._names
            for which in range(self._counts[name])
        ]

    @property
    def name(self) -> str:
        """The implementation: "jit:KERNEL:TARGET" or "simple:any"."""
        return self._compiled.name

    def listing(self, kind: Literal["assembly", "ir"] = "assembly") -> str:
        if kind not in ("assembly", "ir"):
            raise ValueError(f"kind is {kind!r}; it must be 'assembly' or 'ir'")
        return self._compiled.listing(kind == "ir")

    def pack(self, weights: object) -> Array:
        """A copy of the weights in the plan's layout and type."""
        wanted = dict(self.description.tensors()).get("weights")
        if wanted is None:
            raise ValueError(f"a {type(self.description).__name__} has no weights")
        packed = Array.empty(wanted, self.device)
        reorder(weights, out=packed)
        return packed

    def run(self, *, workspace: Workspace | None = None, **arguments: object) -> None:
        """Takes an array for each tensor of the description, by its field's name. `sources` and `post_op_inputs` are
        lists, and computed scales go to `computed_scales`. A gradient's name is its tensor's, and then "_gradient"."""
        if arguments.keys() != self._keywords:
            raise TypeError(f"the plan takes {', '.join(self._counts)}; it was given {', '.join(arguments)}")
        arrays = self._flattened(arguments) if self._has_lists else map(arguments.get, self._names)
        _core.call((_bind, self), None, (), arguments[self._result], *arrays, workspace=workspace)

    def _flattened(self, arguments: dict[str, object]) -> list[object]:
        arrays: list[object] = []
        for name in self._names:
            given = arguments[name]
            if name not in _LISTS:
                arrays.append(given)
            elif isinstance(given, (list, tuple)) and len(given) == self._counts[name]:
                arrays += given
            else:
                raise TypeError(f"{name} must be a list of {self._counts[name]} arrays")
        return arrays


@takes(lambda plan: [f"{plan._result}!", *plan._array_names[1:]])
def _bind(result: Result, plan: Plan, *tensors: Tensor) -> Prepared:
    if result.device != plan.device and not result.device.kind == plan.device.kind == "cpu":
        raise ValueError(f"the plan is for {plan.device}, but the arrays are on {result.device}")
    assert result.tensor is not None
    rest = iter(tensors)
    given = {name: [next(rest) for _ in range(plan._counts[name])] for name in plan._names}
    given[plan._result] = [result.tensor]

    def checked(name: str, described: Tensor) -> Tensor:
        own = given[name].pop(0)
        if own.type != described.type:
            raise TypeError(f"{name} has the type {own.type}, but the plan is for {described.type}")
        dims = tuple(b if a is None else a for a, b in zip(described.dims, own.dims, strict=False))
        if len(own.dims) != len(described.dims) or not same_memory(own, replace(described, dims=dims)):
            raise ValueError(f"{name} is {own}, but the plan is for {described}")
        return own

    call = plan.description.with_tensors(checked)
    pairs = zip(plan.description.tensors(), call.tensors(), strict=True)
    varying = [(name, described, own) for (name, described), (_, own) in pairs if None in described.dims]
    if varying:
        _core.implementations(call, plan.device, 0, False)  # This rejects dimensions that disagree, unless one is 1.
    for name, described, own in varying:
        assert isinstance(call, Fusible)
        _reject_broadcast(call, name, described, own)
    src_dims, weights_dims = (
        next((own.shape for name, _, own in varying if name in names), ())
        for names in (("src", "sources"), ("weights",))
    )
    fills_workspace = getattr(call, "keeps_workspace", False)
    return Prepared(plan._compiled, slots_of(call), (), src_dims, weights_dims, plan._result, fills_workspace)


def _reject_broadcast(call: Fusible, name: str, described: Tensor, own: Tensor) -> None:
    """The kernel steps along every run-time dimension, so it would leave a tensor that has only one entry there."""
    if name == "sources" or (name in ("src", "weights") and isinstance(call, _Product)):
        return
    field = "dst_scales" if name == "computed_scales" else name
    coefficients = getattr(call, field, None)
    owner, groups = call.dst, [1] * len(own.dims)
    if isinstance(coefficients, Coefficients):
        owner = getattr(call, field.removesuffix("_scales").removesuffix("_zero_points"))
        groups[len(groups) - len(coefficients.groups) :] = coefficients.groups
    if len(owner.dims) != len(own.dims):
        return
    for axis, (dim, count, whole) in enumerate(zip(described.dims, own.shape, owner.shape, strict=True)):
        if dim is None and count == 1 and whole > groups[axis]:
            raise ValueError(f"{name} has the shape {own.dims}, but run-time dimension {axis} cannot be broadcast")


@dataclass(frozen=True)
class Candidate:
    """One entry of a primitive's ranked list. Listing it compiles nothing."""

    name: str
    why_not: str
    """Empty if it applies."""
    compile: Callable[[], Plan] = field(repr=False)

    @property
    def applies(self) -> bool:
        return not self.why_not


def _chosen(device: Device | None) -> Device:
    if not isinstance(device, Device | None):
        raise TypeError(f"device is {device!r}; it must be a kiln.Device")
    return device or Device.cpu()


def implementations(
    description: Description, device: Device | None = None, *, threads: int = 0, deterministic: bool = False
) -> list[Candidate]:
    """Every implementation, best first. The device is the CPU by default.

    `threads` is the most to use, or 0 for OpenMP's count. `deterministic` gives the same bits for every count.
    """
    chosen = _chosen(device)
    ranked = _core.implementations(description, chosen, threads, deterministic)
    description.check()

    def compiler(candidate: _core.Candidate) -> Callable[[], Plan]:
        return lambda: Plan(candidate.compile(), description, chosen)

    return [Candidate(each.name, each.why_not, compiler(each)) for each in ranked]


def make_plan(
    description: Description, device: Device | None = None, *, threads: int = 0, deterministic: bool = False
) -> Plan:
    """The best of `implementations`, compiled."""
    chosen = _chosen(device)
    compiled = _core.make_plan(description, chosen, threads, deterministic)
    description.check()
    return Plan(compiled, description, chosen)


def clear_cache() -> None:
    """Drops the plans that functions have made, and every kernel that no plan holds."""
    _core.forget_calls()
    _core.clear_kernels()
