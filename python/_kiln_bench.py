"""The `kiln-bench` command of an installed package, which becomes the program of that name beside libkiln.so.

It is outside the package because importing that loads OpenMP, which under OMP_PROC_BIND would tie this process, and so
all of the program's threads, to one core.
"""

import importlib.util
import os
import signal
import sys
from pathlib import Path


def main() -> None:
    package = importlib.util.find_spec("kiln")
    assert package is not None and package.origin is not None
    program = Path(package.origin).with_name("kiln-bench")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that.
    os.execv(program, [str(program), *sys.argv[1:]])
