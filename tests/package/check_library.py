"""Checks of libkiln.so as a file. Each prints its faults, and exits with 77 if it cannot be made here."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parents[1] / "include"
MOST_BYTES = 5_000_000


class Symbol(NamedTuple):
    kind: str
    binding: str
    name: str


def output_of(*command: str, given: str = "") -> str:
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True).stdout


def skip(reason: str) -> NoReturn:
    print("Skipped:", reason)
    sys.exit(77)


def defined_symbols(options: argparse.Namespace, *flags: str) -> list[Symbol]:
    rows = (line.split(None, 7) for line in output_of(options.readelf, "--wide", *flags, options.library).splitlines())
    return [Symbol(row[3], row[4], row[7]) for row in rows if len(row) == 8 and row[6].isdigit()]


def exported(options: argparse.Namespace, *flags: str) -> list[Symbol]:
    return [symbol for symbol in defined_symbols(options, "--dyn-syms", *flags) if symbol.binding != "LOCAL"]


def plain_name(demangled: str) -> str:
    """Without what differs between compilers and architectures, or between overloads."""
    name = re.sub(r"\[abi:\w+\]", "", demangled)
    name = re.split(r"(?<!operator)\(", name)[0]
    if name.endswith(">") and "operator" not in name:
        name = name[: name.index("<")].split()[-1]  # A template, after its return type.
    return name


def check_exports(options: argparse.Namespace) -> Iterator[str]:
    """The exported names are those of exports.txt."""
    lines = [line for line in (HERE / "exports.txt").read_text().splitlines() if line and not line.startswith("#")]
    allowed = {line.removeprefix("? ") for line in lines}
    found = {plain_name(symbol.name) for symbol in exported(options, "--demangle")}
    for name in sorted(found - allowed):
        yield f"{name} is exported; hide it, or if it is public add it to tests/package/exports.txt"
    for name in sorted(allowed.intersection(lines) - found):
        yield f"{name} is in tests/package/exports.txt, but is not exported"


def functions_in(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if node.get("kind", "").endswith(
        ("FunctionDecl", "MethodDecl", "ConstructorDecl", "DestructorDecl", "ConversionDecl")
    ):
        yield node
    elif "Template" not in node.get("kind", ""):
        for inner in node.get("inner", []):
            yield from functions_in(inner)


def needs_the_library(function: dict[str, Any]) -> bool:
    has_body = any(inner.get("kind") == "CompoundStmt" for inner in function.get("inner", []))
    return not has_body and not {"isImplicit", "explicitlyDefaulted", "explicitlyDeleted", "pure"} & function.keys()


def check_declarations(options: argparse.Namespace) -> Iterator[str]:
    """The functions that the public headers leave undefined are exactly those exported, overload by overload."""
    if shutil.which(options.clang) is None:
        skip("it needs Clang 16 to 19, to read the headers")
    source = "".join(f'#include "{header}"\n' for header in sorted(INCLUDE.rglob("*.h*")))
    dump = ("-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=kiln")
    text = output_of(options.clang, "-std=c++20", f"-I{INCLUDE}", "-fsyntax-only", *dump, "-xc++", "-", given=source)
    trees = json.loads("[" + text.replace("\n}\n{", "\n},\n{") + "]")
    functions = [function for tree in trees for function in functions_in(tree) if "mangledName" in function]
    defined = {function["mangledName"] for function in functions if not needs_the_library(function)}
    declared = {function["mangledName"] for function in functions} - defined

    readable = dict(zip(exported(options), exported(options, "--demangle"), strict=True))
    for name in sorted(declared - {symbol.name for symbol in readable}):
        yield f"{name} is declared in a public header, but is not exported"
    # A constructor or a destructor has several symbols, which read the same.
    public = {readable[symbol].name for symbol in readable if symbol.name in declared}
    for symbol in readable.values():
        if symbol.kind == "FUNC" and symbol.binding == "GLOBAL" and symbol.name not in public:
            yield f"{symbol.name} is exported, but no public header declares it"


def check_statics(options: argparse.Namespace) -> Iterator[str]:
    """Only the GPUs' drivers, which do not survive `fork` anyway, have statics that are made under a lock."""
    symbols = defined_symbols(options, "--syms", "--demangle")
    guards = [symbol.name for symbol in symbols if symbol.kind != "TLS" and symbol.name.startswith("guard variable")]
    if not guards:
        skip("the library is stripped")
    for name in guards:
        if "(" in name and not re.match(
            r"guard variable for kiln::(cuda|opencl)(::(.*::)?(api|all_devices)|_device)\(", name
        ):
            yield f"a child of fork could wait for ever on the {name}; use Lazy, from core/lazy.hpp"


def check_size(options: argparse.Namespace) -> Iterator[str]:
    if options.build_type != "Release":
        skip("the limit is for a Release build")
    with tempfile.TemporaryDirectory() as folder:
        stripped = Path(folder) / "libkiln.so"
        output_of(options.strip, "-o", str(stripped), options.library)
        size = stripped.stat().st_size
    print(f"The stripped library has {size:,} bytes")
    if size >= MOST_BYTES:
        yield f"it must have fewer than {MOST_BYTES:,}"


def main() -> int:
    checks = {
        "exports": check_exports,
        "declarations": check_declarations,
        "statics": check_statics,
        "size": check_size,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("library")
    parser.add_argument("--readelf", default="readelf")
    parser.add_argument("--strip", default="strip")
    parser.add_argument("--clang", default="clang++-19")
    parser.add_argument("--build-type", default="Release")
    options = parser.parse_args()
    faults = list(checks[options.check](options))
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
