"""The least time that one thread could take for a case: a call, then its cache lines or its arithmetic.

Arithmetic is counted in lane operations, each as long as one lane of a multiply-add at the peak rate.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from kiln_bench import Case, Result

FUNCTION_OPERATIONS = {
    "div": 8, "sqrt": 8, "exp": 14, "elu": 18, "log": 20, "logistic": 22, "swish": 24, "tanh": 26, "gelu_tanh": 28,
    "gelu_erf": 32, "mish": 30, "soft_relu": 40, "pow": 50, "hardswish": 4, "hardsigmoid": 3,
}  # fmt: skip
PLAIN_OPERATIONS = 2  # Any other function.
PHILOX_OPERATIONS = 30
# To load an element as f32, and to store one.
TYPE_OPERATIONS = {
    "f32": (1, 1), "s32": (2, 4), "bf16": (2, 6), "f16": (2, 2), "s8": (2, 6), "u8": (2, 6), "s16": (2, 6),
    "u16": (2, 6), "boolean": (2, 4), "e8m0": (4, 8), "f8_e5m2": (4, 14), "f8_e4m3": (8, 14), "f4_e2m1": (6, 16),
    "s4": (4, 9), "u4": (4, 9), "s2": (4, 10), "u2": (4, 10), "f64": (2, 2),
}  # fmt: skip
# For each element of the largest tensor.
DRIVER_OPERATIONS = {"softmax": 20, "lnorm": 8, "gnorm": 8, "bnorm": 6, "lrn": 30, "resampling": 4}


@dataclass(frozen=True)
class Machine:
    """Milliseconds, as Kiln's best cases take them on one thread."""

    call: float
    sizing_call: float  # One that gives run-time dimensions.
    lane_operation: float
    line: dict[int, float]  # By the most lines that a case may have for that rate to hold.

    @staticmethod
    def measure(time: Callable[[Case], float]) -> "Machine":
        call = time(Case("reorder", ("1",)))
        sizing_call = time(Case("reorder", ("--runtime-dim-mask=1", "1")))
        product = time(Case("matmul", ("192x256:256x256",)))
        lines = {2**power: time(Case("reorder", (str(2 ** (power + 3)),))) / 2**power for power in range(8, 22, 2)}
        return Machine(call, sizing_call, product / (192 * 256 * 256), lines)

    def bound(self, case: Case, result: Result) -> float:
        level = min((most for most in self.line if most >= result.cache_lines), default=max(self.line))
        busy = max(result.cache_lines * self.line[level], lane_operations(case, result) * self.lane_operation)
        masks = case.option("runtime-dim-mask") + case.option("runtime_dims_masks")
        return (self.sizing_call if masks.strip("0:") else self.call) * dependent_steps(case) + busy


def key(case: Case, name: str, default: int = 1) -> int:
    found = re.search(rf"(?:^|[\d_]){name}(\d+)", case.words[-1])
    return int(found[1]) if found else default


def dependent_steps(case: Case) -> int:
    """How many products must each wait for the one before."""
    if case.driver != "rnn":
        return 1
    return max(1, key(case, "l") * (key(case, "t") + 1) * (3 if case.option("prop") == "BWD_DW" else 1))


def function_operations(name: str) -> int:
    return FUNCTION_OPERATIONS.get(name.removesuffix("_dst"), PLAIN_OPERATIONS)


def taps(case: Case, spatial_axes: int) -> int:
    if case.driver == "pool":
        given = [size for axis in "dhw" if (size := key(case, f"k{axis}", 0))]
        return math.prod(given) if len(given) == spatial_axes else int(given[0] ** spatial_axes)
    if case.driver == "lrn":
        return int(key(case, "ls", 5) ** (spatial_axes if case.option("alg") == "within" else 1))
    return 2**spatial_axes if case.driver == "resampling" and case.option("alg") == "linear" else 0


def lane_operations(case: Case, result: Result) -> float:
    counts = {name: math.prod(operand.dims) for name, operand in result.operands.items()}
    results = counts.get("dst", counts.get("diff_dst", 0))
    largest = max(counts.values())
    total = result.operations / 2
    for name, operand in result.operands.items():
        load, store = TYPE_OPERATIONS.get(operand.type, (4, 8))
        is_written = name == "dst" or (name.startswith("diff_") and not name.startswith("diff_dst"))
        total += counts[name] * (store if is_written else load)

    post_ops = [post_op.partition(":")[0] for post_op in case.option("attr-post-ops").split("+") if post_op]
    each = sum(function_operations(name) for name in post_ops)
    each += PHILOX_OPERATIONS * sum(bool(case.option(name)) for name in ("attr-dropout", "attr-rounding-mode"))
    each += FUNCTION_OPERATIONS["div"] if "dst" in case.option("attr-scales") else 0
    if case.driver in ("eltwise", "binary"):
        each += function_operations(case.option("alg"))
    image = result.operands.get("dst", result.operands.get("diff_dst"))
    each += taps(case, len(image.dims) - 2) if image else 0
    total += results * each + largest * DRIVER_OPERATIONS.get(case.driver, 0)

    if case.driver == "reduction":
        is_general = case.option("alg").startswith("norm") and case.option("p", "1") not in ("1", "2")
        total += (largest + results) * (FUNCTION_OPERATIONS["pow"] if is_general else 1)
    if case.driver == "sdpa":
        sizes = case.words[-1].split(":")
        depth = sum(int(size.split("x")[-1]) for size in (sizes[0], sizes[2]))
        total += result.operations / 2 / max(depth, 1) * DRIVER_OPERATIONS["softmax"]
    if case.driver == "rnn":
        total += dependent_steps(case) * key(case, "mb", 2) * key(case, "dhc", key(case, "sic")) * 100
    return total * (2 if any(operand.type == "f64" for operand in result.operands.values()) else 1)
