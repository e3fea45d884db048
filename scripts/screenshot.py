"""Make docs/console.png, the demo's overview: `make dev`, then `.venv/bin/python -m scripts.screenshot`."""

import argparse
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from scripts import programs

ROOT = Path(__file__).resolve().parent.parent


@contextmanager
def chromium() -> Iterator[Browser]:
    """The machine's own, as Playwright's download is not a package."""
    if not (path := programs.find("chromium")):
        raise SystemExit("chromium is not on PATH; `make test-console` installs it")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@contextmanager
def demo() -> Iterator[str]:
    """Runs the demo, away from any .env and provider key, and gives its console's address."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "gateway", "demo", "--port", str(port)]
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}
    with tempfile.TemporaryDirectory() as scratch, open(log := Path(scratch, "log"), "w") as output:
        child = subprocess.Popen(command, cwd=scratch, env=env, stdout=output, stderr=output)
        try:
            while not (address := re.search(r"http\S+/console#key=\S+(?=\s)", log.read_text())):
                if child.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.1)
            yield address[0]
        finally:
            child.terminate()
            child.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=110, help="how much traffic to show")
    seconds = parser.parse_args().seconds
    with demo() as address, chromium() as browser:
        time.sleep(seconds)
        page = browser.new_page(viewport={"width": 1280, "height": 990}, locale="en-GB", timezone_id="UTC")
        page.goto(address)
        page.locator("time-chart svg").first.wait_for()
        page.screenshot(path=ROOT / "docs/console.png", animations="disabled")


if __name__ == "__main__":
    main()
