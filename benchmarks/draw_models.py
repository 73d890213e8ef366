#!/usr/bin/env python3
"""Draws the README's chart from the figures that versus_models.py saved."""

import argparse
import json
from pathlib import Path
from xml.sax.saxutils import escape

MODELS = {"resnet": "ResNet-50", "vit": "ViT-Base", "bert": "BERT-Base", "gpt2": "GPT-2, 64 tokens"}
RUNNERS = {
    "eager": ("Eager PyTorch", "#b8bcc2"),
    "inductor": ("torch.compile, frozen", "#8a9099"),
    "onnxruntime": ("ONNX Runtime", "#5f6670"),
    "kiln": ("Kiln", "#d9531e"),
    "kiln 8-bit": ("Kiln, 8-bit weights", "#e8834f"),
    "kiln 4-bit": ("Kiln, 4-bit weights", "#f0a97e"),
}
WIDTH, LEFT, LONGEST_BAR, ROW, GAP = 720, 280, 300, 19, 14


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def chart(figures: dict[str, dict[str, dict[str, float]]]) -> str:
    times = {model: figures[model]["seconds"] for model in MODELS if model in figures}
    scale = LONGEST_BAR / max(own["eager"] / each for own in times.values() for each in own.values())
    parts, top = [text(16, 26, "Speed relative to eager PyTorch, at batch 1 on a CPU", 'font-size="15"')], 44
    for model, own in times.items():
        parts.append(text(16, top + 13, MODELS[model], 'font-weight="bold"'))
        for runner, (label, colour) in RUNNERS.items():
            if runner not in own:
                continue
            speed = own["eager"] / own[runner]
            parts += [
                text(LEFT - 8, top + 13, label, 'text-anchor="end"'),
                f'<rect x="{LEFT}" y="{top + 2}" width="{speed * scale:.1f}" height="{ROW - 4}" fill="{colour}"/>',
                text(LEFT + speed * scale + 6, top + 13, f"{speed:.2f}  ({own[runner] * 1e3:,.0f} ms)"),
            ]
            top += ROW
        top += GAP
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" font-family="sans-serif" font-size="12"'
    return "\n".join([f"<svg {frame}>", '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("docs/models.json"))
    parser.add_argument("--svg", type=Path, default=Path("docs/models.svg"))
    arguments = parser.parse_args()
    arguments.svg.write_text(chart(json.loads(arguments.json.read_text())))


if __name__ == "__main__":
    main()
