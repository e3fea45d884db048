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
from gateway.api.connections import ClientLimits, Connections, announce_close
from gateway.api.listener import Listener
from gateway.app import Gateway, build
from gateway.catalog.live import LiveCatalog
from gateway.catalog.loading import Source
from gateway.settings import Settings
from gateway.telemetry.logs import LogWriter

_MAX_OPEN_FILES = 1 << 20
_FREEZE_EVERY = 2000  # tenants and keys
_QUEUE_GRACE_SECONDS = 5.0  # a request that has not started by then is better off on another replica
_LAST_WORDS_SECONDS = 1.0  # for an error event to reach a client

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
async def serving(
    settings: Settings, source: Source, logs: LogWriter, guest_key: str | None = None
) -> AsyncIterator[Running]:
    running = Running()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, running.on_signal)
    reload = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload.set)
    async with build(settings, source, logs, reload) as gateway, contextlib.AsyncExitStack() as stack:
        gateway.access.guest_key = guest_key
        connections = Connections(ClientLimits())
        stack.callback(asyncio.create_task(connections.keep_sweeping()).cancel)
        gateway.app.on_response_prepare.append(announce_close)
        listener = Listener(gateway.app, connections)
        stack.push_async_callback(listener.close)
        await listener.start(settings.host, settings.port)
        if settings.metrics_port:
            await listen(stack, gateway.metrics_app, settings.host, settings.metrics_port)
        _spare_collections(gateway.catalog)
        running.url = listener.name
        log.info("Warmgate %s is serving at %s/v1", __version__, running.url)
        yield running
        await _drain(settings, gateway, listener, connections, running)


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


async def listen(stack: contextlib.AsyncExitStack, app: web.Application, host: str, port: int) -> Listener:
    """With no settings, for the demo's workers."""
    listener = Listener(app, Connections(ClientLimits()))
    stack.push_async_callback(listener.close)
    await listener.start(host, port)
    return listener


async def _drain(
    settings: Settings, gateway: Gateway, listener: Listener, connections: Connections, running: Running
) -> None:
    async def wait(seconds: float, is_over: Callable[[], bool]) -> None:
        deadline = asyncio.get_running_loop().time() + seconds
        while not is_over() and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.05)
            connections.sweep()

    def is_empty() -> bool:
        return not (connections.open or gateway.inference.active or listener.is_accepting)

    gateway.health.draining = connections.draining = True
    log.info("Shutting down, with %d requests running; a second signal cuts them off", gateway.inference.active)
    await wait(settings.drain_delay, lambda: running.impatient)
    listener.stop()
    connections.closing = True
    gateway.queues.close_after(min(_QUEUE_GRACE_SECONDS, settings.drain_timeout / 2))
    await wait(settings.drain_timeout, lambda: running.impatient or is_empty())
    if gateway.inference.active:
        log.warning("Cutting off %d requests", gateway.inference.active)
        gateway.inference.cutting = True
        for connection in list(connections.open):
            connection.cancel_request()
        await wait(_LAST_WORDS_SECONDS, lambda: not gateway.inference.active)
    for connection in list(connections.open):
        connection.abort()
    await wait(_LAST_WORDS_SECONDS, is_empty)  # each is settled before the state is closed
