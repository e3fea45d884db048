"""A gateway on one core, with its Redis; wrk and the upstream on another. All that the gateway starts is counted."""

import asyncio
import contextlib
import os
import random
import re
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import aiohttp
import orjson
import psutil  # type: ignore[import-untyped]

from benchmarks.gateways import GATEWAYS, KEY, MODEL, Setup, program, tenant_key
from benchmarks.launch import launched
from benchmarks.overhead.upstream import Upstream

_BODIES_BYTES = 30 << 20
_WORDS = ["the", "cache", "route", "model", "naïve", 'said "so"', "def f(x):\n", "token", "prefix", "stream"]
_SCRIPT = """
local requests, at = {}, 0
function init(args)
  for line in io.lines(args[1]) do
    local key, body = line:match("^(%S+) (.*)$")
    local headers = {["content-type"] = "application/json", authorization = "Bearer " .. key}
    local head, tail = wrk.format("POST", nil, headers, body):match("^(.*)@@@@@@@@(.*)$")
    requests[#requests + 1] = {head, tail}
  end
end
function request()
  at = at + 1  -- a new number in each prompt's tail keeps requests from repeating exactly
  local parts = requests[at % #requests + 1]
  return parts[1] .. string.format("%08d", at) .. parts[2]
end
"""


@dataclass(frozen=True)
class Case:
    messages: int
    characters: int  # in each
    connections: int
    streamed: bool = False
    route: str = "chat/completions"
    tenants: int = 1


CASES = {
    "latency": Case(2, 400, 1),
    "small": Case(2, 400, 32),
    "agent": Case(41, 2400, 16),
    "stream": Case(2, 400, 64, streamed=True),
}


@cache
def bodies(case: Case) -> list[bytes]:
    rng = random.Random(1)

    def text() -> str:
        return " ".join(rng.choices(_WORDS, k=case.characters // 5))[: case.characters]

    system, made = {"role": "system", "content": text()}, []
    for _ in range(max(1, min(200, _BODIES_BYTES // (case.messages * case.characters)))):
        turns = [{"role": ("user", "assistant")[i % 2], "content": text()} for i in range(case.messages - 1)]
        turns[-1]["content"] += " @@@@@@@@"
        limit = {"max_tokens": 100} if case.route == "messages" else {}
        made.append(orjson.dumps({"model": MODEL, "stream": case.streamed, **limit, "messages": [system, *turns]}))
    return made


@dataclass(frozen=True)
class Rig:
    pid: int
    url: str
    http: aiohttp.ClientSession
    directory: Path
    start_seconds: float

    def processes(self) -> list[psutil.Process]:
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    def cpu_seconds(self) -> float:
        return float(sum(sum(process.cpu_times()[:4]) for process in self.processes()))

    def megabytes(self) -> float:
        """Of its largest process."""
        return float(max(process.memory_info().rss for process in self.processes())) / 1e6

    async def measure(self, case: Case, seconds: int, *, warm_up: bool = True) -> dict[str, float]:
        made = bodies(case)
        count = max(len(made), case.tenants)
        lines = (b"%b %b\n" % (tenant_key(n % case.tenants).encode(), made[n % len(made)]) for n in range(count))
        (self.directory / "requests").write_bytes(b"".join(lines))
        (self.directory / "script.lua").write_text(_SCRIPT)
        flags = ["-t1", f"-c{case.connections}", "--latency", "--timeout=30s", f"-s{self.directory / 'script.lua'}"]
        for duration in (1, seconds) if warm_up else (seconds,):
            before = self.cpu_seconds()
            target = (f"-d{duration}s", f"{self.url}/v1/{case.route}", "--", self.directory / "requests")
            wrk = await asyncio.create_subprocess_exec(program("wrk"), *flags, *target, stdout=asyncio.subprocess.PIPE)
            report = (await wrk.communicate())[0].decode()
        cpu, done = self.cpu_seconds() - before, int(re.findall(r"(\d+) requests in", report)[0])
        if done < case.connections:
            raise SystemExit(f"only {done} requests finished: the gateway stalled, or raise --seconds")
        median, unit = re.findall(r"50%\s+([\d.]+)(us|ms|s)", report)[0]
        return {
            "cpu_us": round(cpu / done * 1e6),
            "rps": round(done / seconds),
            "p50_ms": round(float(median) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit], 3),
            "rss_mb": round(self.megabytes()),
            "errors": sum(map(int, re.findall(r"(?:responses:|connect|read|write|timeout) (\d+)", report))),
        }


@cache
def _cores() -> set[int]:
    """As they were before the first rig pinned this process."""
    return os.sched_getaffinity(0)


@contextlib.asynccontextmanager
async def rig(gateway: str, *, endpoints: int = 2, tenants: int = 1) -> AsyncIterator[Rig]:
    if not hasattr(os, "sched_setaffinity"):
        raise SystemExit("This benchmark pins processes to cores, which needs Linux.")
    async with contextlib.AsyncExitStack() as stack:
        workers = []
        for _ in range(endpoints):
            server = await asyncio.get_running_loop().create_server(Upstream, "127.0.0.1", 0, backlog=4096)
            stack.callback(server.close)
            workers.append(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        command = GATEWAYS[gateway](Setup(directory, workers, tenants=tenants))
        headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
        http = aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0))
        await stack.enter_async_context(http)
        cores = _cores()
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, {max(cores)})  # inherited by the gateway
        asyncio.get_running_loop().call_soon(os.sched_setaffinity, 0, {min(cores)})  # once it has been started
        began = time.monotonic()
        pid = await stack.enter_async_context(launched(command, http))
        yield Rig(pid, command.urls[0], http, directory, time.monotonic() - began)
