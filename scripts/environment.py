"""Keep a virtual environment in step with pinned requirements.

`python -m scripts.environment .venv requirements/runtime.txt --project` does nothing when nothing has changed.
"""

import argparse
import hashlib
import importlib.util
import json
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from scripts import debian

ROOT = Path(__file__).resolve().parent.parent
STAMP = "installed.json"


def create(folder: Path) -> None:
    """Make an empty environment that has pip."""
    has_ensurepip = importlib.util.find_spec("ensurepip") is not None
    venv.create(folder, clear=True, symlinks=True, with_pip=has_ensurepip)
    if has_ensurepip:
        return
    # Debian leaves ensurepip to python3-venv, which only root can install. pip can run from its own wheel.
    if not debian.available():
        sys.exit(f"{sys.executable} has no ensurepip module. Install it, or name another Python: make PYTHON=...")
    with tempfile.TemporaryDirectory() as scratch:
        debian.unpack("python3-pip-whl", Path(scratch))
        wheel = next(Path(scratch).rglob("pip-*.whl"))
        subprocess.run([folder / "bin/python", wheel / "pip", "install", "-q", "--no-index", wheel], check=True)


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_stamp(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / STAMP).read_text()))
    except (OSError, ValueError):
        return {}


def sync(folder: Path, requirements: Path, project: bool) -> None:
    # An environment holds absolute paths, so it survives neither a move nor the loss of its Python.
    origin = {"folder": str(folder), "python": f"{sys.base_prefix} {sys.version}"}
    stamp = read_stamp(folder)
    pins = digest(requirements)
    # Changed pins start afresh: installing over the old ones would keep a package that has been dropped.
    if not origin.items() <= stamp.items() or stamp.get(requirements.name, pins) != pins:
        if folder.exists() and any(folder.iterdir()) and not (folder / "pyvenv.cfg").exists():
            sys.exit(f"{folder} is not a virtual environment. Move it away and try again.")
        print(f"Creating {folder}", flush=True)
        create(folder)
        stamp = origin

    steps = [(requirements, ["--requirement", str(requirements)])]
    if project:
        steps.append((ROOT / "pyproject.toml", ["--editable", str(ROOT)]))
    for source, arguments in steps:
        if stamp.get(source.name) != digest(source):
            print(f"Installing from {source.name}", flush=True)
            pip = [str(folder / "bin/python"), "-m", "pip", "--disable-pip-version-check"]
            subprocess.run([*pip, "install", "-qq", "--no-deps", *arguments], check=True)
            stamp[source.name] = digest(source)
            (folder / STAMP).write_text(json.dumps(stamp))


def main() -> None:
    parser = argparse.ArgumentParser(description="Create or update a virtual environment.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("requirements", type=Path, help="a complete list of pins")
    parser.add_argument("--project", action="store_true", help="also install this checkout, editable")
    args = parser.parse_args()
    try:
        sync(args.folder.absolute(), args.requirements, args.project)
    except subprocess.CalledProcessError as error:
        sys.exit(f"Could not set up {args.folder}: {error}")


if __name__ == "__main__":
    main()
