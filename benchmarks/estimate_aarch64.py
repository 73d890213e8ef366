#!/usr/bin/env python3
"""Estimates, with llvm-mca, how busy matmul's innermost loop keeps the multipliers of Neoverse cores.

It runs on any host, and times nothing: llvm-mca models a core whose loads all hit L1.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

CORES = {"neoverse-n1": "neon_dot", "neoverse-v1": "sve256", "neoverse-n2": "sve128", "neoverse-v2": "sve128"}
TYPES = {"f32": "f32", "bf16": "bf16", "int8": "s8:s8:f32"}
MULTIPLIES = re.compile(r"\s*(fmla|mla|bfdot|bfmmla|(s|u|us|su)(dot|mmla))\s")
TURNS = 200


def output_of(command: list[str], text: str = "") -> str:
    try:
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr or done.stdout}")
    return done.stdout


def main_loop(listing: str) -> list[str]:
    """Of the loops that hold no other block, the one with most multiplications, down to its closing brace."""
    loops: list[list[str]] = []
    body: list[str] | None = None
    for line in listing.splitlines():
        text = line.partition(";")[0].strip()
        if body is not None:
            body.append(line)
            if text == "}":
                loops.append(body)
        if text == "}" or text.endswith("{"):
            body = [] if text.startswith("loop") else None
    return max(loops, key=lambda lines: sum(bool(MULTIPLIES.match(line)) for line in lines))


def report(lines: list[str], core: str) -> str:
    """What llvm-mca says of the words that end these lines of a listing."""
    words = [int(word, 16) for line in lines for word in line.partition(";")[2].split()]
    code = " ".join(hex(byte) for word in words for byte in word.to_bytes(4, "little"))
    assembly = output_of(["llvm-mc-19", "-triple=aarch64", f"-mcpu={core}", "-disassemble"], code)
    return output_of(["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={TURNS}"], assembly)


def figure(text: str, name: str) -> float:
    return float(re.findall(rf"{name}:\s+([\d.]+)", text)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bench", type=Path, default=Path("build/kiln-bench"))
    parser.add_argument("problem", nargs="?", default="384x768:768x3072")
    arguments = parser.parse_args()

    print("| Core | Target | Type | Instruction | In a turn | Cycles | Share of the multipliers |")
    print("|---|---|---|---|---|---|---|")
    for core, target in CORES.items():
        for name, types in TYPES.items():
            options = [f"--target={target}", "--matmul", "--mode=I", "--dump=asm", "--wtag=any", f"--dt={types}"]
            loop = main_loop(output_of([str(arguments.bench), *options, arguments.problem]))
            multiplies = [line for line in loop if MULTIPLIES.match(line)]
            cycles = figure(report(loop, core), "Total Cycles") / TURNS
            least = figure(report(multiplies, core), "Block RThroughput")
            instruction = multiplies[0].split()[0]
            print(
                f"| {core} | `{target}` | {name} | `{instruction}` | {len(multiplies)} of {len(loop) + 1} "
                f"| {cycles:.1f} | {least / cycles:.0%} |"
            )


if __name__ == "__main__":
    main()
