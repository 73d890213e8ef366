"""Compiling and launching a kernel, or taking its source to another runtime."""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy

from .._core import Device
from ..tensor import Tensor, type_name
from . import _native
from .tracing import record

Grid: TypeAlias = int | Sequence[int]


class Image(_native.Image):
    """A copy of a matrix in an OpenCL image. It has a multiple of 4 columns, of f32, f16, s32, s8 or u8."""

    def __init__(self, matrix: "numpy.ndarray[Any, Any]", device: Device) -> None:
        super().__init__(device, Tensor(type_name(matrix.dtype), matrix.shape))
        self._shape, self._dtype = matrix.shape, matrix.dtype
        self._write(numpy.require(matrix, requirements=["C", "W"]).view(numpy.uint8))

    def to_numpy(self) -> "numpy.ndarray[Any, Any]":
        """A copy on the host, once the device's earlier work has finished."""
        matrix = numpy.empty(self._shape, self._dtype)
        self._read(matrix.view(numpy.uint8))
        return matrix


def _counts(grid: Grid) -> list[int]:
    counts = [operator.index(count) for count in (grid if isinstance(grid, Sequence) else [grid])]
    if not 1 <= len(counts) <= 3 or min(counts) < 0 or max(counts) >= 2**63:
        raise ValueError(f"the grid is {grid!r}; it must have one to three counts, each 0 or more and below 2^63")
    return counts + [1] * (3 - len(counts))


class CompiledKernel:
    """A kernel for one device and one choice of constants. It can be launched from many threads at once."""

    def __init__(self, handle: _native.Kernel) -> None:
        self._handle = handle

    def launch(self, grid: Grid, /, *arguments: object) -> None:
        """Runs a grid of groups, with an array or a number for each declaration, in order. It releases the GIL.

        On a GPU it returns once the work is queued, on the stream that a primitive would use for these arrays.
        """
        self._handle.launch(_counts(grid), arguments)

    def listing(self, kind: Literal["assembly", "ir"] = "assembly") -> str:
        """Its assembly, PTX or OpenCL C; or Kiln's IR."""
        if kind not in ("assembly", "ir"):
            raise ValueError(f"kind is {kind!r}; it must be 'assembly' or 'ir'")
        return self._handle.listing(kind == "ir")


class Kernel:
    """A function over tiles, and its compiled forms. `kernel` makes one."""

    def __init__(self, body: Callable[..., object]) -> None:
        if not callable(body):
            raise TypeError(f"the body of a kernel must be a function, not {type(body).__name__}")
        self.__doc__ = body.__doc__
        self._name: str = getattr(body, "__name__", "kernel")
        self._body = body
        self._compiled: dict[Hashable, CompiledKernel] = {}

    def compile(self, device: Device | None = None, /, **constants: Hashable) -> CompiledKernel:
        """For the CPU by default. The body is called with the constants, once for each device and choice of them."""
        if not isinstance(device, Device | None):
            raise TypeError(f"{self._name}: the device must be a kiln.Device, not {type(device).__name__}")
        device = device or Device.cpu()
        key = (device, *[_identity(name, constants[name]) for name in sorted(constants)])
        compiled = self._compiled.get(key)
        if compiled is None:
            compiled = CompiledKernel(_native.Kernel(self._name, device, self._bound(constants)))
            compiled = self._compiled.setdefault(key, compiled)
        return compiled

    def launch(self, grid: Grid, /, *arguments: object, **constants: Hashable) -> None:
        """Compiles for the device of the first array, if that is yet to be done, and launches."""
        self.compile(_device_of(arguments), **constants).launch(grid, *arguments)

    def _bound(self, constants: dict[str, Hashable]) -> Callable[[], None]:
        def body() -> None:
            if record(lambda: self._body(**constants)) is not None:
                raise TypeError(f"{self._name} returned a value; a kernel gives its results by storing to an output")

        return body


def _identity(name: str, value: object) -> Hashable:
    """Python takes 1, 1.0 and True as equal, and 0.0 and -0.0; they make different kernels."""
    if isinstance(value, tuple):
        return name, type(value), *[_identity(name, each) for each in value]
    if not isinstance(value, Hashable):
        raise TypeError(f"the constant {name} is a {type(value).__name__}, which has no hash; pass arrays by position")
    return name, type(value), float(value).hex() if isinstance(value, float | numpy.floating) else value


def _device_of(arguments: Sequence[object]) -> Device | None:
    for argument in arguments:
        if isinstance(argument, Image):
            return argument.device
        if hasattr(argument, "__dlpack__"):
            return _native.device_of(argument)
    return None


def kernel(body: Callable[..., object]) -> Kernel:
    """Decorates a function that declares its arguments and stores its results.

    Its parameters, if it has any, are constants: `launch` and `compile` take them by keyword.
    """
    return Kernel(body)


class Parameter(NamedTuple):
    """One parameter of emitted source: which declaration it belongs to and, for an extent or a stride, which axis."""

    kind: Literal["buffer", "image", "extent", "stride", "index", "f32", "s32", "f64", "s64"]
    argument: str
    axis: int


@dataclass(frozen=True)
class KernelSource:
    """A kernel as PTX or OpenCL C. `parameters` are in order, and leave out what the kernel never uses."""

    text: str
    entry: str
    parameters: tuple[Parameter, ...]
    threads_per_group: int
    dynamic_shared_bytes: int


def source_of(body: Kernel | Callable[..., object], target: str, /, **constants: Hashable) -> KernelSource:
    """`target` is "opencl", "sm_80" or "sm_90a". It needs no device or driver."""
    own = body if isinstance(body, Kernel) else Kernel(body)
    text, entry, parameters, threads, shared_bytes = _native.source_of(own._name, target, own._bound(constants))
    return KernelSource(text, entry, tuple(Parameter(*each) for each in parameters), threads, shared_bytes)
