"""A layer's weights as its kernel wants them: folded, quantised and packed, and made again when they change."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import torch

from .. import _core
from .._core import Array, Device
from ..descriptions import Description
from ..dispatch import Result
from ..functions import reorder
from ..plans import make_plan
from ..tensor import Tensor, type_name
from ..weights import pack, quantize

# The values, their scales and zero points, and the bias.
Packed = tuple[Any, Any, Any, Any]

# By a parameter's id, and then by what was made of it: the stamp of its sources then, and the outcome.
_packed: dict[int, dict[object, tuple[object, Packed]]] = {}
_MOST_FORMS = 1024


def repack() -> None:
    """Drops every packed weight, so that each is made again from its parameter."""
    for made in _packed.values():
        made.clear()


def _stamp(sources: Sequence[torch.Tensor | None]) -> object:
    """PyTorch counts the changes to a tensor, but not those through `.data`; a sample of its bytes shows most."""
    return [None if t is None or t.is_inference() else t._version for t in sources], _core.sample(*sources)


class Packer:
    def _make(self, form: Any, sources: Sequence[Any]) -> Packed:
        raise NotImplementedError

    def _cached(self, form: object, sources: Sequence[Any]) -> Packed:
        made = _packed.get(id(sources[0]))
        if made is None:
            made = _packed[id(sources[0])] = {}
            weakref.finalize(sources[0], _packed.pop, id(sources[0]), None)
        stamp = _stamp(sources)
        entry = made.get(form)
        if entry is None or entry[0] != stamp:
            with torch.no_grad():
                entry = made[form] = stamp, self._make(form, sources)
        return entry[1]

    def __call__(self, src: torch.Tensor, sources: Sequence[Any]) -> Packed:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class LinearPacker(Packer):
    """Its sources are the weights and the bias. Graphs share what it has made if they get it from `linear_packer`."""

    is_transposed: bool
    dtype: torch.dtype
    quantized_type: str | None
    group_size: int | None

    def _make(self, form: Any, sources: Sequence[Any]) -> Packed:
        weights = sources[0].t() if self.is_transposed else sources[0]
        if self.quantized_type is None:
            return pack(weights.to(self.dtype), self.dtype), None, None, None
        divides = self.group_size is not None and weights.shape[0] % self.group_size == 0
        return *pack(quantize(weights, self.quantized_type, self.group_size if divides else None), self.dtype), None

    def __call__(self, src: torch.Tensor, sources: Sequence[Any]) -> Packed:
        return *self._cached(self, sources[:1])[:3], sources[1]


linear_packer = cache(LinearPacker)


@lru_cache(maxsize=1024)
def _weights_for(description: Description, device: Device, threads: int) -> Tensor:
    return dict(make_plan(description, device, threads=threads).description.tensors())["weights"]


class ConvolutionPacker(Packer):
    """Its sources are the weights and the bias, and with `epsilon` a batch norm's weight, bias, mean and variance."""

    def __init__(self, recipe: tuple[Any, ...], groups: int, is_transposed: bool, epsilon: float | None) -> None:
        self._recipe, self._groups, self._is_transposed, self._epsilon = recipe, groups, is_transposed, epsilon
        # The best layout depends on the image.
        self._forms: dict[object, tuple[object, ...]] = {}

    def _form(self, src: torch.Tensor, weights: torch.Tensor) -> tuple[object, ...]:
        image, device = _core.describe(src, "src")
        own = Tensor(type_name(src.dtype), self._arranged(weights).shape, "any")
        describe, *options = self._recipe
        description = describe(Result(None, None, device), *options, image, None, None, own, None, None, None)
        description = replace(description, dst=replace(description.dst, layout="any"))
        return _weights_for(description, device, _core.threads()), device, self._is_transposed, self._epsilon

    def _arranged(self, weights: torch.Tensor) -> torch.Tensor:
        """Groups x outputs x inputs x kernel, without the first if there is one."""
        grouped = weights.unflatten(0, (self._groups, -1))
        return (grouped.transpose(1, 2) if self._is_transposed else grouped).squeeze(0)

    def _make(self, form: Any, sources: Sequence[Any]) -> Packed:
        weights, bias = self._arranged(sources[0]), sources[1]
        if self._epsilon is not None:
            gain, shift, mean, variance = (None if each is None else each.float() for each in sources[2:])
            assert mean is not None and variance is not None
            scale = torch.rsqrt(variance + self._epsilon) * (1 if gain is None else gain)
            bias = ((0 if bias is None else bias) - mean) * scale + (0 if shift is None else shift)
            outputs = weights.shape[: 1 if self._groups == 1 else 2]
            weights = weights * scale.view(*outputs, *[1] * (weights.ndim - len(outputs)))
        return reorder(weights, out=Array.empty(*form[:2])), None, None, bias if self._epsilon is not None else None

    def __call__(self, src: torch.Tensor, sources: Sequence[Any]) -> Packed:
        key = src.shape, src.stride(), _core.threads()
        if key not in self._forms:
            if len(self._forms) >= _MOST_FORMS:
                self._forms.clear()
            self._forms[key] = self._form(src, sources[0])
        if self._epsilon is not None:
            return self._cached((*self._forms[key], id(sources[4])), sources)
        return *self._cached(self._forms[key], (sources[0], None))[:3], sources[1]
