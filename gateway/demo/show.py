"""Runs the demo, and says what it shows."""

import asyncio
import contextlib
import secrets
import tempfile
from pathlib import Path

import aiohttp
from pydantic import SecretStr

from gateway import server
from gateway.catalog import schema
from gateway.catalog.loading import Source
from gateway.catalog.problems import validate
from gateway.demo.traffic import Tally, converse
from gateway.demo.worker import MODEL, SimulatedWorker
from gateway.settings import Settings
from gateway.telemetry.logs import LogWriter

_WORKERS, _USERS = 4, 8
_REPORT_SECONDS = 5

_WELCOME = """\
Warmgate demo. The gateway is real; its {workers} workers and their traffic are SIMULATED.

Send it a request of your own (any key will do):
  curl -i {url}/v1/chat/completions -H 'content-type: application/json' \\
    -d '{{"model": "{model}", "messages": [{{"role": "user", "content": "Hello"}}]}}'
See the load on each worker:
  curl {url}/admin/v1/load -H 'authorization: Bearer {admin_key}'
Ctrl-C stops it.
"""


async def run_demo(settings: Settings, logs: LogWriter) -> None:
    async with contextlib.AsyncExitStack() as stack:
        endpoints = []
        for name in (f"w{number + 1}" for number in range(_WORKERS)):
            site = await server.listen(stack, SimulatedWorker(name).app, "127.0.0.1", 0)
            endpoints.append({"name": name, "url": site.name})
        catalog = {
            "providers": [{"name": "simulated", "type": "openai_compatible", "endpoints": endpoints}],
            "models": [{"name": MODEL, "targets": [{"provider": "simulated"}]}],
        }
        admin_key = settings.admin_key or SecretStr(f"demo-{secrets.token_hex(8)}")
        shown_key = "<your admin key>" if settings.admin_key else admin_key.get_secret_value()
        # It must not touch a real gateway's data, and has no upstream key to protect.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="warmgate-demo-")))
        settings = settings.model_copy(
            update={"redis_url": None, "data_dir": scratch, "admin_key": admin_key, "allow_anonymous": True}
        )
        running = await stack.enter_async_context(
            server.serving(settings, Source(validate(schema.Catalog, catalog)), logs)
        )
        print(_WELCOME.format(workers=_WORKERS, url=running.url, model=MODEL, admin_key=shown_key), flush=True)

        http, tally = await stack.enter_async_context(aiohttp.ClientSession()), Tally()
        for job in (_report(tally), *(converse(http, running.url, seed, tally) for seed in range(_USERS))):
            stack.callback(asyncio.create_task(job).cancel)
        await running.stopping.wait()


async def _report(tally: Tally) -> None:
    while True:
        await asyncio.sleep(_REPORT_SECONDS)
        share = tally.cached_tokens / max(1, tally.prompt_tokens)
        print(f"simulated: {tally.requests} requests, {share:.0%} of prompt tokens read from cache", flush=True)
