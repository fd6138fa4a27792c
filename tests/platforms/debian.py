"""Unpacks the packages of another release of Debian into a folder. Nothing is installed."""

import subprocess


def unpack(root, suite, packages):
    """With all that they depend on, down to the C library. It needs root, and `apt-get update` to have run."""
    if (root / "unpacked").exists():
        return
    state = root / "apt"
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    listed = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirror = next(x for x in subprocess.check_output(listed, text=True).split() if "security" not in x)
    keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (state / "sources.list").write_text(f"deb [signed-by={keys}] {mirror} {suite} main\n")
    (state / "status").touch()
    folders = {"Cache": "", "State::lists": "lists", "State::status": "status", "Etc::sourcelist": "sources.list"}
    apt = ["apt-get", "-qq", "-oDir::Etc::sourceparts=-", *(f"-oDir::{k}={state / x}" for k, x in folders.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True)
    for package in (state / "archives").glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    (root / "unpacked").touch()
