"""The process: listening, signals, and a shutdown that lets streams finish."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import uvloop
from aiohttp import web

from gateway import __version__
from gateway.app import Gateway, build
from gateway.catalog.live import LiveCatalog
from gateway.catalog.loading import Source
from gateway.errors import StartupError
from gateway.settings import Settings
from gateway.telemetry.logs import LogWriter

_MAX_OPEN_FILES = 1 << 20
_FREEZE_EVERY = 2000  # tenants and keys

log = logging.getLogger(__name__)


def run(main: Callable[[LogWriter], Coroutine[Any, Any, None]], log_level: str) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # each stream takes two, and the usual soft limit is 1,024
        resource.setrlimit(resource.RLIMIT_NOFILE, (_MAX_OPEN_FILES if hard < 0 else min(hard, _MAX_OPEN_FILES), hard))
    logs = LogWriter(log_level)
    logs.install()
    try:
        with contextlib.suppress(KeyboardInterrupt):
            uvloop.run(main(logs))
    finally:
        logs.close()


async def serve(settings: Settings, source: Source, logs: LogWriter) -> None:
    async with serving(settings, source, logs) as running:
        await running.stopping.wait()


class Running:
    def __init__(self) -> None:
        self.url = ""
        self.stopping = asyncio.Event()
        self.impatient = False  # a second signal: cut the streams

    def on_signal(self) -> None:
        self.impatient = self.stopping.is_set()
        self.stopping.set()


@contextlib.asynccontextmanager
async def serving(settings: Settings, source: Source, logs: LogWriter) -> AsyncIterator[Running]:
    running = Running()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, running.on_signal)
    reload = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload.set)
    async with build(settings, source, logs, reload) as gateway, contextlib.AsyncExitStack() as stack:
        site = await listen(stack, gateway.app, settings.host, settings.port)
        if settings.metrics_port:
            await listen(stack, gateway.metrics_app, settings.host, settings.metrics_port)
        _spare_collections(gateway.catalog)
        running.url = site.name
        log.info("Warmgate %s is serving at %s/v1", __version__, running.url)
        yield running
        await _drain(settings, gateway, site, running)


def _spare_collections(catalog: LiveCatalog) -> None:
    """What start-up made lasts, and so does a large catalog: a collection that walked them would stall requests.

    A freeze also keeps that moment's cyclic garbage for good, so it is repeated only as the catalog grows.
    """
    frozen = -_FREEZE_EVERY

    def freeze() -> None:
        nonlocal frozen
        if (size := len(catalog.snapshot.tenants) + len(catalog.snapshot.callers)) >= frozen + _FREEZE_EVERY:
            frozen = size
            gc.freeze()

    freeze()
    catalog.listeners.append(freeze)


async def listen(stack: contextlib.AsyncExitStack, app: web.Application, host: str, port: int) -> web.TCPSite:
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,  # a client that leaves must cancel its upstream call
        auto_decompress=False,  # api/body.py does it, within the size limit
        max_field_size=1 << 15,
        shutdown_timeout=0.1,  # the drain comes first
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    site = web.TCPSite(runner, host, port, backlog=4096)
    try:
        await site.start()
    except OSError as error:
        raise StartupError(f"Cannot listen on {host}:{port}: {error.strerror}") from None
    return site


async def _drain(settings: Settings, gateway: Gateway, site: web.TCPSite, running: Running) -> None:
    async def wait(seconds: float, is_over: Callable[[], bool]) -> None:
        deadline = asyncio.get_running_loop().time() + seconds
        while not (is_over() or running.impatient) and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.05)

    gateway.health.draining = True
    log.info("Shutting down, with %d requests running; a second signal cuts them off", gateway.inference.active)
    await wait(settings.drain_delay, lambda: False)
    await site.stop()
    await wait(settings.drain_timeout, lambda: not gateway.inference.active)
