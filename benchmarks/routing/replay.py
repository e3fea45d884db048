"""Replays a scenario through any gateway, over HTTP, with time sped up."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import aiohttp
import orjson
from aiohttp import web

from benchmarks.gateways import MODEL, Command
from benchmarks.launch import launched
from benchmarks.routing.fleet import Prompt, Scenario, Served, Summary, Worker
from benchmarks.routing.workloads import DECODE_SECONDS

_TIMEOUT = 60


class Replay:
    def __init__(self, scenario: Scenario, shape: str, speed: float) -> None:
        self._scenario, self._shape, self._speed = scenario, shape, speed
        self._served: dict[int, Served] = {}
        self._waiting: Counter[int] = Counter()
        self._running: Counter[int] = Counter()
        self._started = time.monotonic()
        self._ports: list[int] = []

    @contextlib.asynccontextmanager
    async def fleet(self, first_port: int) -> AsyncIterator[list[int]]:
        """The workers' ports. With a first port of 0, any free ones."""
        async with contextlib.AsyncExitStack() as stack:
            for worker in self._scenario.workers():
                app = web.Application(client_max_size=1 << 26)
                app.router.add_post("/v1/{route:(chat/)?completions}", partial(self._generate, worker))
                app.router.add_get("/metrics", partial(self._metrics, worker))
                app.router.add_get("/{route:health.*|v1/models|.*_info}", _describe)
                runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
                await runner.setup()
                stack.push_async_callback(runner.cleanup)
                await web.TCPSite(runner, "127.0.0.1", first_port and first_port + worker.number).start()
                self._ports.append(runner.addresses[0][1])
            yield self._ports

    async def run(self, command: Command, headers: dict[str, str]) -> Summary:
        async with (
            aiohttp.ClientSession(
                headers={"content-type": "application/json"} | headers,
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(total=_TIMEOUT),
            ) as http,
            launched(command, http, " ".join(f"http://127.0.0.1:{port}" for port in self._ports)),
        ):
            self._started, calls = time.monotonic(), []
            for index, row in enumerate(self._scenario.rows):
                await self._sleep_until(row.at)
                calls.append(asyncio.create_task(self._send(http, command.urls[index % len(command.urls)], index)))
            failed = (await asyncio.gather(*calls)).count(False)
        if not self._served:
            raise SystemExit("no request reached the fleet")
        return self._scenario.summary(self._served) | {"failed": failed}

    def _now(self) -> float:
        return (time.monotonic() - self._started) * self._speed

    async def _sleep_until(self, moment: float) -> None:
        await asyncio.sleep(max(0.0, moment - self._now()) / self._speed)

    async def _send(self, http: aiohttp.ClientSession, url: str, index: int) -> bool:
        route, body = self._scenario.rows[index].request(index, self._shape)
        try:
            async with http.post(f"{url}/v1/{route}", data=orjson.dumps(body)) as reply:
                return reply.status == 200 and b"[DONE]" in await reply.read()
        except (aiohttp.ClientError, TimeoutError):
            return False

    async def _metrics(self, worker: Worker, request: web.Request) -> web.Response:
        series = {
            "num_requests_waiting": self._waiting[worker.number],
            "num_requests_running": self._running[worker.number],
            "prompt_tokens_total": worker.prompt_tokens,
        }
        return web.Response(text="".join(f'vllm:{name}{{model_name="{MODEL}"}} {n}\n' for name, n in series.items()))

    async def _generate(self, worker: Worker, request: web.Request) -> web.StreamResponse:
        body = orjson.loads(await request.read())
        head = {"id": "sim-1", "created": 1, "model": MODEL}
        if "seed" not in body:  # a readiness probe
            choice = {"index": 0, "message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}
            counts = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
            return web.json_response(head | {"object": "chat.completion", "choices": [choice], "usage": counts})
        is_chat, output = "messages" in body, body.get("max_tokens", 1)
        prompt = "".join(message["content"] for message in body["messages"]) if is_chat else body["prompt"]
        served = self._served[body["seed"]] = worker.prefill(Prompt.of(prompt), self._now())
        head["object"] = "chat.completion.chunk" if is_chat else "text_completion"
        text: dict[str, Any] = {"delta": {"content": "ok"}} if is_chat else {"text": "ok"}
        usage = {"prompt_tokens": served.tokens, "completion_tokens": output, "total_tokens": served.tokens + output}
        reply = web.StreamResponse(headers={"content-type": "text/event-stream"})

        async def send(**fields: Any) -> None:
            await reply.write(b"data: " + orjson.dumps(head | fields) + b"\n\n")

        async def spend(phase: Counter[int], until: float) -> None:
            phase[worker.number] += 1
            await self._sleep_until(until)
            phase[worker.number] -= 1

        with contextlib.suppress(ConnectionError):
            await reply.prepare(request)
            await spend(self._waiting, served.first_token_at)
            await send(choices=[{"index": 0, "finish_reason": None} | text])
            await spend(self._running, served.first_token_at + output * DECODE_SECONDS)
            await send(choices=[{"index": 0, "finish_reason": "length"} | text])
            if body.get("stream_options", {}).get("include_usage"):
                await send(choices=[], usage=usage | {"prompt_tokens_details": {"cached_tokens": served.cached}})
            await reply.write(b"data: [DONE]\n\n")
        return reply


async def _describe(request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": MODEL, "object": "model"}], "model_path": MODEL})
