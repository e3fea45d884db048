"""Starts the gateway under test, waits until it serves, and stops it again."""

import asyncio
import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import orjson

from benchmarks.routing.workloads import MODEL

ROOT = Path(__file__).parents[2]
_START_SECONDS = 90


def catalog(ports: list[int], routing: dict[str, Any]) -> dict[str, Any]:
    endpoints = [{"name": f"w{n}", "url": f"http://127.0.0.1:{port}/v1"} for n, port in enumerate(ports)]
    return {
        "providers": [{"name": "fleet", "type": "vllm", "endpoints": endpoints}],
        "models": [{"name": MODEL, "targets": [{"provider": "fleet"}]}],
        "routing": routing,
    }


def warmgate(directory: Path, ports: list[int], routing: dict[str, Any], replicas: int) -> tuple[str, list[str]]:
    """The command that starts replicas of this checkout, with a Redis of their own; and their URLs."""
    from scripts import programs

    if not (redis := programs.find("redis-server")):
        raise SystemExit("redis-server is not on PATH; `make test` provides one")
    config, redis_socket = directory / "warmgate.yaml", directory / "redis.sock"
    config.write_bytes(orjson.dumps(catalog(ports, routing)))
    with contextlib.ExitStack() as stack:
        own = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(replicas)]
    settings = [f"PYTHONPATH={ROOT}", f"WARMGATE_REDIS_URL=unix://{redis_socket}", f"WARMGATE_DATA_DIR={directory}"]
    serve = ["env", "-i", *settings, sys.executable, "-m", "gateway", "serve", "--config", str(config), "--port"]
    store = shlex.join([str(redis), "--port", "0", "--unixsocket", str(redis_socket), "--save", ""])
    lines = [f"cd {shlex.quote(str(directory))}", f"{store} &", "sleep 0.3"]
    lines += [f"{shlex.join([*serve, str(port)])} &" for port in own]
    return "\n".join([*lines, "wait"]), [f"http://127.0.0.1:{port}" for port in own]


@contextlib.asynccontextmanager
async def launched(command: str, urls: list[str], http: aiohttp.ClientSession, workers: str) -> AsyncIterator[None]:
    """Run `command` in a process group of its own, with the workers' URLs in $WORKERS, until the block ends."""
    for url in urls:
        if urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1"):
            raise SystemExit(f"{url}: load goes to loopback addresses only")
    # No provider's key may reach a gateway that would use it.
    env = {name: os.environ[name] for name in ("PATH", "HOME", "LD_LIBRARY_PATH") if name in os.environ}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, shell=True, stdout=log, stderr=log, start_new_session=True, env=env | {"WORKERS": workers}
        )
        try:
            for url in urls:
                if not await _serves(http, url, process):
                    log.seek(0)
                    raise SystemExit(f"{log.read()[-2000:].decode(errors='replace')}\n{url} never answered a chat")
            yield
        finally:
            for stop in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, stop)
                await asyncio.sleep(0.3)
            process.wait()


async def _serves(http: aiohttp.ClientSession, url: str, process: "subprocess.Popen[bytes]") -> bool:
    body = {"model": MODEL, "messages": [{"role": "user", "content": "ready?"}]}
    for _ in range(_START_SECONDS * 5):
        if process.poll():
            return False
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with http.post(f"{url}/v1/chat/completions", json=body) as reply:
                if reply.status == 200:
                    return True
        await asyncio.sleep(0.2)
    return False
