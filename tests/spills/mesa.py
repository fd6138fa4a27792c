"""Mesa's shader compilers for GPUs that this machine does not have, and what each says of a shader."""

import importlib.util
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.platforms import debian

# Debian's stable releases have neither the driver for Apple's GPUs nor the libraries that stand in for a kernel's.
SUITE = "sid"
PACKAGES = ("mesa-vulkan-drivers", "mesa-drm-shim", "libvulkan1", "libdrm-dev")
LIBRARIES = Path("usr/lib/x86_64-linux-gnu")


class Usage(NamedTuple):
    # Registers, or stores and bytes, that went to memory. Only 0 matters.
    spills: int
    # What the compiler says of occupancy, in its own terms.
    occupancy: str
    # On AMD, the waves that a SIMD can hold.
    waves: int | None = None


def numbers(pattern, log):
    """At least one, since a compiler that says nothing has checked nothing."""
    if not (found := re.findall(pattern, log)):
        raise ValueError(f"the compiler's log lacks {pattern!r}:\n{log[-2000:]}")
    return list(map(int, found))


def read_amd(log):
    (waves,), (registers,) = numbers(r"Subgroups per SIMD: (\d+)", log), numbers(r"\nVGPRs: (\d+)", log)
    spills = sum(numbers(r"(?:Spilled VGPRs|Scratch size): (\d+)", log))
    return Usage(spills, f"{registers} registers, {waves} waves", waves)


def read_intel(log):
    width = max(numbers(r"SIMD(\d+) shader:", log))
    return Usage(max(numbers(r"(\d+):\d+ spills:fills", log)), f"SIMD{width}")


def read_apple(log):
    spills = sum(numbers(r"(\d+)(?::\d+ spills:fills| scratch)", log))
    return Usage(spills, "{} half registers".format(*numbers(r"(\d+) gprs", log)))


def read_adreno(log):
    """It spills with the instruction that stores to private memory."""
    return Usage(len(re.findall(r"\bstp\.", log)), "{} waves".format(*numbers(r"(\d+) max_waves", log)))


class Gpu(NamedTuple):
    driver: str
    shim: str
    settings: dict[str, str]
    read: Callable[[str], Usage]


def amd(chip, webgpu="wgpu"):
    settings = {"AMDGPU_GPU_ID": chip, "RADV_DEBUG": "shaderstats,nocache", "MLGRAPH_WEBGPU": webgpu}
    return Gpu("radeon", "amdgpu", settings, read_amd)


def intel(pci_id, units_of_subslice=16):
    return Gpu(
        "intel", "i915", {"GPU_PCI_ID": pci_id, "GPU_UNITS": str(units_of_subslice), "INTEL_DEBUG": "cs"}, read_intel
    )


GPUS = {
    "uhd-620": intel("5917", 8),
    "iris-xe": intel("9a49"),
    "meteor-lake": intel("7d55"),
    "vega": amd("renoir"),
    "rdna2": amd("navi21"),
    "rdna3": amd("navi31"),
    "m1": Gpu("asahi", "asahi", {"AGX_MESA_DEBUG": "shaderdb"}, read_apple),
    "adreno-740": Gpu("freedreno", "freedreno", {"FD_GPU_ID": "740", "IR3_SHADER_DEBUG": "cs"}, read_adreno),
}
if importlib.util.find_spec("wgpudawn"):  # which reaches matrix units
    GPUS["rdna3-dawn"] = amd("navi31", "dawn")


def shim_of(root, name):
    return root / LIBRARIES / f"lib{name}_noop_drm_shim.so"


def unpack(root):
    """Put the drivers, with the C library that they need, in a folder. Nothing is installed."""
    debian.unpack(root, SUITE, PACKAGES)
    headers, source = root / "usr/include", Path(__file__).with_name("no_i915.c")
    includes = ["-idirafter", headers, "-I", headers / "libdrm"]
    subprocess.run(["gcc", "-shared", "-fPIC", *includes, source, "-o", shim_of(root, "i915")], check=True)


def run_python(root, gpu, *arguments):
    """All that Python prints when that GPU's driver is its only one."""
    settings = {
        "VK_ICD_FILENAMES": str(root / f"usr/share/vulkan/icd.d/{gpu.driver}_icd.json"),
        "VK_LOADER_LAYERS_DISABLE": "~implicit~",
        "MESA_SHADER_CACHE_DISABLE": "true",
        "MLGRAPH_ADAPTER": "vulkan",
        "MLGRAPH_WEBGPU": "wgpu",
        "MLGRAPH_TUNING": "off",
        # Or compilers spend a third of their time on giving memory back and asking for it again.
        "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
        "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
    }
    loader = [root / LIBRARIES / "ld-linux-x86-64.so.2", "--library-path", root / LIBRARIES]
    # The loader is given the real file, and argv[0] keeps Python in its virtual environment.
    python = ["--preload", shim_of(root, gpu.shim), "--argv0", sys.executable, Path(sys.executable).resolve()]
    environment = os.environ | settings | gpu.settings
    done = subprocess.run(
        [*loader, *python, *arguments], env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    log = done.stdout.decode(errors="replace")
    if done.returncode:
        raise RuntimeError(f"the driver {gpu.driver} failed with status {done.returncode}:\n{log[-3000:]}")
    return log
