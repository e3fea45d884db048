"""Debian's and Ubuntu's packages, unpacked into a folder or installed on the machine."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path


def unpack(packages: str, root: Path) -> None:
    """Unpack `packages` (names with spaces between), and what this machine lacks for them, under `root`.

    Unlike an installation, this needs no root and neither starts nor enables a service.
    """
    with tempfile.TemporaryDirectory() as scratch:
        lists, archives = Path(scratch, "lists"), Path(scratch, "archives")
        for folder in (lists, archives):
            (folder / "partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", "-y", "-o", "Debug::NoLocking=1", "-o", f"Dir::State::lists={lists}"]
        apt += ["-o", f"Dir::Cache={scratch}", "-o", f"Dir::Cache::archives={archives}"]
        os.chmod(scratch, 0o755)  # under root, apt downloads as a user of its own
        subprocess.run([*apt, "update"], check=True)
        download = ["install", "--download-only", "--reinstall", "--no-install-recommends"]
        subprocess.run([*apt, *download, *packages.split()], check=True)
        root.mkdir(parents=True, exist_ok=True)
        for archive in archives.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, root], check=True)


def install(packages: str) -> None:
    """Install `packages` on the machine, for programs that only work from their own paths under /usr."""
    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-y"]
    if os.geteuid() != 0:
        apt.insert(0, "sudo")
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--no-install-recommends", *packages.split()], check=True)


def available() -> bool:
    return shutil.which("apt-get") is not None
