#!/usr/bin/env python3
"""Times whole models on the CPU under eager PyTorch, torch.compile's default back end, ONNX Runtime and Kiln.

It needs `pip install transformers pillow onnxruntime onnxscript`, and a C++ compiler for the default back end. The
figures are merged into a JSON file, which draw_models.py turns into a chart.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy
import onnxruntime
import torch
import torch._inductor.config
import transformers

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from run_model import MODELS, NEW_TOKENS, Task, load, median_seconds, seconds_for

QUANTIZED = {"kiln 8-bit": 8, "kiln 4-bit": 4}


class Exported(torch.nn.Module):  # type: ignore[misc]
    """The model with plain tensors for its inputs and outputs. One that generates has its cache among them."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.model, self.names, self.generates = task.model, list(task.inputs), task.generates

    def forward(self, tensors: list[torch.Tensor]) -> Any:
        if not self.generates:
            return self.model(**dict(zip(self.names, tensors, strict=True))).logits
        ids, *past = tensors
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(ids, past_key_values=cache, logits_to_keep=1).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def onnx_runner(task: Task, folder: Path) -> Callable[[], Any]:
    tensors, shapes = list(task.inputs.values()), None
    if task.generates:
        config = task.model.config
        past = [torch.zeros(1, config.n_head, 3, config.n_embd // config.n_head) for _ in range(2 * config.n_layer)]
        tensors = [task.inputs["input_ids"], *past]
        shapes = ([{1: torch.export.Dim.DYNAMIC}] + [{2: torch.export.Dim.DYNAMIC}] * len(past),)
    torch.onnx.export(Exported(task).eval(), (tensors,), folder / "model.onnx", dynamic_shapes=shapes, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would go on spinning through the next library's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    names = [each.name for each in session.get_inputs()]
    arrays = [tensor.numpy() for tensor in tensors]

    def generate() -> Any:
        tokens, past = [arrays[0]], [each[:, :, :0] for each in arrays[1:]]
        for _ in range(NEW_TOKENS):
            logits, *past = session.run(None, dict(zip(names, [tokens[-1], *past], strict=True)))
            tokens.append(logits.argmax(-1))
        return numpy.concatenate(tokens, 1)

    return generate if task.generates else lambda: session.run(None, dict(zip(names, arrays, strict=True)))[0]


def first_result(name: str, backend: str, caches: Path) -> float:
    """Seconds from a loaded model to its first output, in a new process. It leaves the caches warm."""
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(caches), "TMPDIR": str(caches)}
    command = [sys.executable, __file__, name, "--first-result", backend]
    return float(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout)


def perplexity(model: Any) -> float:
    """Over 2,048 tokens of Python's language reference."""
    text = " ".join("".join(topics[name] for name in ("objects", "naming", "execmodel", "types")).split())
    tokens = transformers.AutoTokenizer.from_pretrained(MODELS["gpt2"])(text, return_tensors="pt").input_ids
    rows = tokens[0, :2048].view(8, 1, 256)
    losses = [torch.nn.functional.cross_entropy(model(row).logits[0, :-1], row[0, 1:]) for row in rows]
    return math.exp(sum(losses) / len(losses))


def measure(name: str, folder: Path) -> dict[str, Any]:
    first = {backend: first_result(name, backend, folder) for backend in ("kiln", "inductor")}
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    task = load(name)
    models = {"eager": task.model, "inductor": task.compiled(), "kiln": task.compiled(backend="kiln")}
    if task.generates:
        models |= {
            label: task.compiled(backend="kiln", options={"weight_bits": bits}) for label, bits in QUANTIZED.items()
        }
    runs: dict[str, Callable[[], Any]] = {"onnxruntime": onnx_runner(task, folder)}
    runs |= {label: partial(task.run, model) for label, model in models.items()}
    with torch._inductor.config.patch(freezing=True):
        runs["inductor"]()
    outputs = {label: torch.as_tensor(run()) for label, run in runs.items()}

    figures = {
        "seconds": median_seconds(runs, 5 if task.generates else 31),
        "first_result_seconds": first,
        "largest_logit_difference": float((task.logits(models["kiln"]) - task.logits(task.model)).abs().max()),
    }
    if task.generates:
        assert all(output.shape == outputs["eager"].shape for output in outputs.values())
        figures["same_text"] = {label: bool(output.equal(outputs["eager"])) for label, output in outputs.items()}
        figures["perplexity"] = {label: perplexity(models[label]) for label in ("eager", *QUANTIZED)}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--json", type=Path, default=Path("docs/models.json"))
    parser.add_argument("--first-result", metavar="BACKEND", help="only print the seconds to the first output")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    torch._dynamo.config.recompile_limit = 32  # The back ends share the model's code.

    if arguments.first_result:
        task = load(arguments.model)
        torch._inductor.config.freezing = arguments.first_result == "inductor"
        print(seconds_for(lambda: task.run(task.compiled(backend=arguments.first_result))))
        return
    with tempfile.TemporaryDirectory() as folder:
        figures = measure(arguments.model, Path(folder))
    print(json.dumps(figures, indent=2))
    earlier = json.loads(arguments.json.read_text()) if arguments.json.exists() else {}
    arguments.json.write_text(json.dumps(earlier | {arguments.model: figures}, indent=2) + "\n")


if __name__ == "__main__":
    main()
