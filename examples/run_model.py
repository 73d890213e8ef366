#!/usr/bin/env python3
"""Runs a published model with and without Kiln: its output, the largest difference, both times, and where Kiln's goes.

It needs `pip install transformers pillow`, and downloads the model by name.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers
from PIL import Image

from kiln import torch_backend

MODELS = {
    "gpt2": "openai-community/gpt2",
    "bert": "google-bert/bert-base-uncased",
    "resnet": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
}
STORY = (
    "The potter opened the kiln at dawn, after three days of firing, and found that every bowl on the top shelf had "
    "turned a shade of blue that nobody in the village had seen before. "
)
PROMPT_TOKENS, NEW_TOKENS, BERT_TOKENS = 32, 64, 128


@dataclass
class Task:
    model: Any
    inputs: dict[str, torch.Tensor]
    describe: Callable[[torch.Tensor], str]
    generates: bool = False

    def logits(self, model: Any) -> Any:
        return model(**self.inputs).logits

    def run(self, model: Any) -> Any:
        """What is timed: the logits, or the text that is generated."""
        if not self.generates:
            return self.logits(model)
        return model.generate(**self.inputs, max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=None)

    def compiled(self, **options: Any) -> Any:
        """`generate` calls the model's own `forward`, so that is what is compiled. The weights are shared."""
        model = copy.copy(self.model)
        model.forward = torch.compile(model.forward, **options)
        return model


def stripes() -> Image.Image:
    rows, columns = numpy.mgrid[:224, :224]
    return Image.fromarray(numpy.uint8(255 * (numpy.sin(columns / 5 + 2 * numpy.sin(rows / 30)) > 0))).convert("RGB")


def load(name: str, image: Path | None = None) -> Task:
    source = MODELS[name]
    if name in ("resnet", "vit"):
        model = transformers.AutoModelForImageClassification.from_pretrained(source)
        picture = Image.open(image).convert("RGB") if image else stripes()
        pixels = torch.tensor(numpy.array(picture.resize((224, 224)))).permute(2, 0, 1)[None].contiguous() / 255
        mean, spread = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)) if name == "resnet" else ((0.5,) * 3,) * 2
        pixels = (pixels - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(spread).view(3, 1, 1)
        return Task(model, {"pixel_values": pixels}, lambda logits: model.config.id2label[int(logits.argmax())])

    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    if name == "gpt2":
        inputs = tokenizer(STORY, return_tensors="pt", truncation=True, max_length=PROMPT_TOKENS)
        model = transformers.AutoModelForCausalLM.from_pretrained(source)
        return Task(model, dict(inputs), lambda tokens: str(tokenizer.decode(tokens[0])), generates=True)
    text = "The capital of France is [MASK]. " + 4 * STORY
    inputs = tokenizer(text, return_tensors="pt", truncation=True, max_length=BERT_TOKENS)
    hidden = inputs["input_ids"][0].tolist().index(tokenizer.mask_token_id)
    model = transformers.AutoModelForMaskedLM.from_pretrained(source)
    return Task(
        model, dict(inputs), lambda logits: f"The capital of France is {tokenizer.decode(logits[0, hidden].argmax())}."
    )


def seconds_for(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def median_seconds(runs: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """They take turns, so that a busy machine slows them alike."""
    times = [{name: seconds_for(run) for name, run in runs.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in times) for name in runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--weight-bits", type=int, choices=(8, 4), help="quantise the weights of linear layers")
    parser.add_argument("--image", type=Path, help="what to classify; stripes by default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32", choices=("float32", "bfloat16", "float16"))
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)

    task = load(arguments.model, arguments.image)
    dtype = getattr(torch, arguments.dtype)
    task.model.to(arguments.device, dtype)
    task.inputs = {k: v.to(arguments.device, dtype if v.is_floating_point() else None) for k, v in task.inputs.items()}
    compiled = task.compiled(backend="kiln", options={"weight_bits": arguments.weight_bits})

    print(f"Compiling and the first run took {seconds_for(lambda: task.run(compiled)):.1f} s")
    print("PyTorch:", task.describe(task.run(task.model)))
    print("Kiln:   ", task.describe(task.run(compiled)))
    print(f"The logits differ by at most {(task.logits(compiled) - task.logits(task.model)).abs().max():.1e}")
    runs = {"PyTorch": lambda: task.run(task.model), "Kiln": lambda: task.run(compiled)}
    eager, own = median_seconds(dict(runs), 3 if task.generates else 15).values()
    print(f"PyTorch takes {eager * 1e3:.1f} ms and Kiln {own * 1e3:.1f} ms: {eager / own:.2f} times as fast\n")
    with torch_backend.profile() as profile:
        task.run(compiled)
    print(profile)


if __name__ == "__main__":
    main()
