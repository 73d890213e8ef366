"""Inputs of each kind that Kiln takes, and comparisons with PyTorch's results."""

from collections.abc import Callable
from typing import Any

import numpy
import torch

import kiln


class Bare:
    """An array that offers DLPack's two methods and nothing else."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


def with_gaps(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, with the axes reversed in memory and gaps between all of them."""
    axes = list(reversed(range(tensor.dim())))
    room = torch.zeros([2 * tensor.shape[axis] + 1 for axis in axes], dtype=tensor.dtype)
    return room[(slice(1, None, 2),) * tensor.dim()].permute(axes).copy_(tensor)


# How to make each kind from a tensor, and the type of the results that it gives.
KINDS: dict[str, tuple[Callable[[torch.Tensor], Any], type]] = {
    "torch": (lambda tensor: tensor, torch.Tensor),
    "numpy": (torch.Tensor.numpy, numpy.ndarray),
    "strided": (lambda tensor: with_gaps(tensor).numpy(), numpy.ndarray),
    "dlpack": (Bare, kiln.Array),
    "kiln": (lambda tensor: kiln.to_device(tensor.numpy(), kiln.Device.cpu()), kiln.Array),
    "opencl": (lambda tensor: kiln.to_device(tensor.numpy(), kiln.Device.opencl()), kiln.Array),
}
if torch.cuda.is_available():
    KINDS["cuda"] = (lambda tensor: tensor.cuda(), torch.Tensor)
    KINDS["cuda dlpack"] = (lambda tensor: Bare(tensor.cuda()), kiln.Array)


def normal(*shape: int, seed: int = 0) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(hash((seed, *shape)) % 2**31))


def as_torch(array: Any) -> torch.Tensor:
    return torch.as_tensor(kiln.to_numpy(array) if isinstance(array, kiln.Array) else array).cpu()


def assert_close(got: Any, wanted: Any, tolerance: float = 2e-5) -> None:
    """The shapes and the types must agree too."""
    torch.testing.assert_close(as_torch(got), as_torch(wanted), rtol=tolerance, atol=tolerance)


# Runs a test with the tensors on each of PyTorch's devices.
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def results_and_gradients(function: Callable[..., Any], inputs: dict[str, torch.Tensor]) -> tuple[Any, Any, Any]:
    """The function's results, made-up gradients at them, and the gradients at its inputs, all worked out in f64."""
    wide = {name: tensor.double().requires_grad_() for name, tensor in inputs.items()}
    with torch.enable_grad():
        results = function(**wide)
    given = [normal(*each.shape, seed=50 + which) for which, each in enumerate(results)]
    gradients = torch.autograd.grad(results, list(wide.values()), [each.double() for each in given])
    by_name = {name: each.float() for name, each in zip(wide, gradients, strict=True)}
    return [each.detach().float() for each in results], given, by_name


def autograd(function: Callable[..., Any], **inputs: torch.Tensor) -> tuple[Any, Any, Any]:
    """The same for a function that has one result."""
    (result,), (given,), gradients = results_and_gradients(lambda **wide: [function(**wide)], inputs)
    return result, given, gradients
