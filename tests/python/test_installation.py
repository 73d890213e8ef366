"""What a wheel installs."""

import importlib.metadata
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import kiln

PACKAGE = Path(kiln.__file__).parent

pytestmark = pytest.mark.skipif(
    not PACKAGE.is_relative_to(sysconfig.get_path("platlib")), reason="this kiln is a build folder's"
)


def test_the_package_has_its_types_and_one_copy_of_the_library() -> None:
    names = [path.name for path in importlib.metadata.files("kiln-dnn") or ()]
    assert {"py.typed", "_core.pyi", "LICENSE"} <= set(names)
    assert [name for name in names if name.startswith("lib")] == ["libkiln.so"]


def test_it_loads_its_own_library_and_the_openmp_that_pytorch_has() -> None:
    script = "import torch, kiln; kiln.softmax(torch.ones(3)); print(open('/proc/self/maps').read())"
    mapped = set(
        subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    )
    assert {Path(path) for path in mapped if "libkiln" in path} == {(PACKAGE / "libkiln.so").resolve()}
    assert len({path for path in mapped if "libgomp" in path}) == 1


def test_kiln_bench_is_a_command_and_passes_on_its_status(tmp_path: Path) -> None:
    def bench(*arguments: str) -> subprocess.CompletedProcess[str]:
        command = [os.path.join(sysconfig.get_path("scripts"), "kiln-bench"), *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    checked = bench("--matmul", "--mode=C", "8x16:16x4")
    assert checked.returncode == 0 and "passed" in checked.stdout.lower()
    assert bench("--no-such-driver").returncode != 0


def test_torch_compile_finds_the_back_end_by_name() -> None:
    (entry,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="kiln")
    assert callable(entry.load())
