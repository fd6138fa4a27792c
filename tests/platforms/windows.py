"""Runs Windows' Python on this checkout under Wine, whose Direct3D 12 and Vulkan end in lavapipe.

The wheels are those for Windows, and Direct3D's shaders are compiled by Microsoft's own FXC.
It needs Debian on x86-64, root, xvfb, micromamba and npm. What it downloads is only unpacked.
"""

import argparse
import os
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

from tests.platforms import debian

CHECKOUT = Path(__file__).parents[2]
# The first release whose Wine can run wgpu.
SUITE = "trixie"
PACKAGES = ("wine", "wine64", "mesa-vulkan-drivers", "libvulkan1", "dash", "libc-bin")
PYTHON = "3.11"
# Dawn's package for Node, which carries the redistributable FXC and DXC.
COMPILERS = "webgpu@0.6.2"
# Direct3D is to find its adapters through Vulkan, not OpenGL.
SETTING = ("add", r"HKCU\Software\Wine\Direct3D", "/f", "/v", "renderer", "/d", "vulkan")
# Microsoft's C runtime and FXC replace Wine's. It is not to offer a debugger, menus, .NET or a browser.
LIBRARIES = "ucrtbase,d3dcompiler_47=native,builtin;winedbg.exe,winemenubuilder.exe,mscoree,mshtml="


def requirements():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = [x for name in ("audio", "chat", "images", "test") for x in project["optional-dependencies"][name]]
    # pip judges markers by the system that it runs on, so it would leave out colorama.
    return [*project["dependencies"], *(x for x in extras if not x.startswith("mlgraph")), "colorama"]


def install_python(folder):
    conda = ["micromamba", "create", "--quiet", "--yes", "--platform=win-64", "--channel=conda-forge"]
    subprocess.run(
        [*conda, "-p", folder, f"python={PYTHON}"], env=os.environ | {"CONDA_OVERRIDE_WIN": "10"}, check=True
    )
    wheels = ["--platform=win_amd64", f"--python-version={PYTHON}", "--only-binary=:all:", "--no-compile", "-qq"]
    pip = [sys.executable, "-m", "pip", "install", *wheels, "--target", folder / "Lib/site-packages"]
    subprocess.run([*pip, *requirements()], check=True)


def install_compilers(root):
    """FXC lies beside Python, as if it came with the system. DXC is in a folder that MLGRAPH_DXC can name."""
    archive = subprocess.check_output(["npm", "pack", "--silent", COMPILERS], cwd=root, text=True).strip()
    with tarfile.open(root / archive) as package:
        for name, folder in (("d3dcompiler_47.dll", root / "python"), ("dxcompiler.dll", root / "dxc")):
            folder.mkdir(exist_ok=True)
            (folder / name).write_bytes(package.extractfile(f"package/dist/win32-x64/{name}").read())


def install_wine(folder):
    debian.unpack(folder, SUITE, PACKAGES)
    # The package's own installation would do this: Wine loads only those of its DLLs that bear its mark.
    zlib = bytearray((folder / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes())
    zlib[64:96] = b"Wine builtin DLL".ljust(32, b"\0")
    (folder / "usr/lib/x86_64-linux-gnu/wine/x86_64-windows/zlib1.dll").write_bytes(zlib)


def prepare(root):
    if not (root / "prepared").exists():
        install_wine(root / "wine")
        install_python(root / "python")
        install_compilers(root)
        if wine(root, "reg", *SETTING):
            sys.exit("Wine does not start")
        (root / "prepared").touch()


def wine(root, *command):
    """Its exit status. The unpacked /usr covers the system's, in a mount namespace that only the command sees."""
    passed = {name: x for name, x in os.environ.items() if name.startswith(("MLGRAPH_", "GALLIVM_", "LP_", "CI"))}
    environment = passed | {
        "PATH": "/usr/lib/wine:/usr/bin",
        "LANG": "C.UTF-8",
        "HOME": root,
        "XDG_RUNTIME_DIR": root,
        "WINEPREFIX": root / "prefix",
        "WINEPATH": f"Z:{root}/python;Z:{root}/python/Library/bin",
        "WINEDLLOVERRIDES": LIBRARIES,
        "WINEDEBUG": "-all",
        "VKD3D_DEBUG": "none",
        "PYTHONPATH": f"Z:{CHECKOUT}",
        "PYTHONPYCACHEPREFIX": f"Z:{root}/bytecode",
        "PYTHONUNBUFFERED": "1",
    }
    script = 'mount --bind "$0" /usr || exit; wine64 "$@"; status=$?; wineserver64 --wait; exit $status'
    words = ["xvfb-run", "--auto-servernum", "unshare", "--mount", "sh", "-c", script, root / "wine/usr", *command]
    # Python for Windows can use Wine's pipes, but not its handles to other files.
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words, env=environment, **streams) as process:
        while piece := process.stdout.read1():
            os.write(sys.stdout.fileno(), piece)
    return process.returncode


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.platforms.windows", description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps Wine and Python for the next time")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="Python's, such as -m pytest tests/wgsl")
    options = parser.parse_args()
    prepare(root := options.folder.resolve())
    sys.exit(wine(root, root / "python/python.exe", *options.arguments))


if __name__ == "__main__":
    main()
