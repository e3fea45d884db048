"""The one place where the parts are wired together."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Coroutine
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from gateway.api.admin.guard import Guard
from gateway.api.admin.load import LoadReport
from gateway.api.health import Health
from gateway.api.inference import Inference
from gateway.catalog.live import LiveCatalog
from gateway.catalog.loading import Source
from gateway.fleet.client import UpstreamClient
from gateway.fleet.facts import Facts
from gateway.fleet.listings import Listings
from gateway.proxy.services import Services
from gateway.settings import Settings, is_loopback
from gateway.state.contract import Options, State
from gateway.state.memory import MemoryState
from gateway.state.redis import RedisState, address, embedded
from gateway.state.redis.link import Link
from gateway.telemetry.logs import LogWriter
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.report import Reporter
from gateway.tenancy.access import Access

IN_PROCESS_URL = "memory://"

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Gateway:
    app: web.Application
    metrics_app: web.Application  # for --metrics-port, where no key is needed
    health: Health
    inference: Inference
    reporter: Reporter


@contextlib.asynccontextmanager
async def build(settings: Settings, source: Source, logs: LogWriter) -> AsyncIterator[Gateway]:
    async with contextlib.AsyncExitStack() as stack:
        metrics = Metrics()
        metrics.watch("log_lines_dropped", "Log lines lost to a slow reader.", lambda: logs.dropped)
        state = await _open_state(settings, metrics, stack)
        catalog = LiveCatalog(source)
        client = UpstreamClient()
        stack.push_async_callback(client.close)
        facts: dict[str, Facts] = {}
        listings = Listings(catalog, client, facts)
        _background(stack, listings.keep_fresh())
        services = Services(state, client, facts, listings, metrics)

        anonymous = settings.allow_anonymous or is_loopback(settings.host)
        access = Access(catalog, anonymous=anonymous, allowed_hosts=settings.allowed_host)
        if not (access.is_open or catalog.snapshot.tenants):
            log.warning("There are no tenants, so every request is refused. Add one, or pass --allow-anonymous")
        reporter = Reporter(metrics, logs)
        inference = Inference(services, catalog, access, reporter, settings.max_body_bytes)
        health = Health(metrics)
        guard = Guard(settings.admin_key.get_secret_value() if settings.admin_key else None)

        app, metrics_app = web.Application(), web.Application()
        probes = [web.get("/healthz", health.alive), web.get("/readyz", health.ready)]
        metrics_app.add_routes([*probes, web.get("/metrics", health.metrics)])
        app.add_routes([*probes, web.get("/metrics", guard(health.metrics))])
        app.router.add_get("/admin/v1/load", guard(LoadReport(catalog, state).get))
        app.router.add_route("*", "/{path:(?s:.*)}", inference.handle)
        yield Gateway(app, metrics_app, health, inference, reporter)


async def _open_state(settings: Settings, metrics: Metrics, stack: contextlib.AsyncExitStack) -> State:
    options = Options(
        settings.redis_prefix,
        settings.lease_ttl,
        settings.index_entries,
        settings.index_entries_per_tenant,
        settings.usage_retention_days,
    )
    if settings.redis_url:
        url = settings.redis_url.get_secret_value()
    elif program := embedded.find_program():
        server = embedded.EmbeddedRedis(program, settings.data_dir)
        stack.push_async_callback(server.close)
        await server.start()
        log.info("Running a private Redis, with its data in %s", settings.data_dir)
        url = server.url
    else:
        log.warning(
            "No WARMGATE_REDIS_URL, and no redis-server or valkey-server on PATH: using the in-process state, "
            "which other replicas cannot share and a restart forgets"
        )
        url = IN_PROCESS_URL
    if url == IN_PROCESS_URL:
        return MemoryState(options)
    link = Link(address.parse(url), settings.redis_timeout, metrics.redis_call)
    state = RedisState(link, options)
    await state.start()
    stack.push_async_callback(state.close)
    metrics.watch("redis_up", "Whether every Redis server in use is answering.", lambda: link.up)
    metrics.watch("redis_refusals", "Calls that Redis has refused.", lambda: link.refusals)
    return state


def _background(stack: contextlib.AsyncExitStack, job: Coroutine[Any, Any, None]) -> None:
    stack.callback(asyncio.create_task(job).cancel)
