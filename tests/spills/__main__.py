"""Compiles the hot kernels with Mesa's compilers for Intel's, AMD's, Apple's and Qualcomm's GPUs. Nothing runs.

It fails if a kernel spills registers, or if attention leaves AMD too few waves to hide its loads.
It needs Debian on x86-64, gcc, and root to download packages, which it only unpacks.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.spills import mesa
from tests.spills.graphs import MARK

LEAST_WAVES = 4


def faults(kernel, usage):
    if usage.spills:
        yield f"SPILLS {usage.spills}"
    if ": attention" in kernel and usage.waves is not None and usage.waves < LEAST_WAVES:
        yield "TOO FEW WAVES"


def check(root, name, pattern, is_verbose):
    """Print a GPU's faults, and say whether it has none."""
    gpu, faulty = mesa.GPUS[name], 0
    _, *parts = mesa.run_python(root, gpu, "-m", "tests.spills.graphs", pattern).split(MARK)
    for kernel, _, log in (part.partition("\n") for part in parts):
        found = list(faults(kernel, usage := gpu.read(log)))
        faulty += bool(found)
        if found or is_verbose:
            print(f"  {kernel}: {', '.join([usage.occupancy, *found])}")
    print(f"{name}: {faulty} of {len(parts)} kernels at fault", flush=True)
    return bool(parts) and not faulty


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.spills", description=__doc__)
    parser.add_argument("--gpus", nargs="+", choices=mesa.GPUS, default=list(mesa.GPUS))
    parser.add_argument("--graphs", default="", metavar="REGEX", help="only those whose names match")
    parser.add_argument("--mesa", type=Path, metavar="FOLDER", help="keeps the drivers for the next time")
    parser.add_argument("--verbose", "-v", action="store_true", help="list every kernel")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        mesa.unpack(root := (options.mesa or Path(scratch)).resolve())
        passed = [check(root, name, options.graphs, options.verbose) for name in options.gpus]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
