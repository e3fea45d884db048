"""The one place where the parts are wired together. `stores` opens what they keep."""

import asyncio
import contextlib
import logging
import os
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from aiohttp import web
from yarl import URL

from gateway import background, stores
from gateway.api.admin import sign_in
from gateway.api.admin.auth import AdminAuth, with_errors
from gateway.api.admin.cookies import Cookies
from gateway.api.admin.insight import InsightRoutes
from gateway.api.admin.load import LoadReport
from gateway.api.admin.me import me_route
from gateway.api.admin.objects import ObjectRoutes
from gateway.api.admin.openapi import with_document
from gateway.api.admin.permissions import Permissions
from gateway.api.admin.prices import PriceRoutes
from gateway.api.admin.routing import add_routes
from gateway.api.admin.store import StoreRoutes
from gateway.api.admin.tenants import TenantRoutes
from gateway.api.admin.usage import UsageRoutes
from gateway.api.admin.webhooks import WebhookRoutes
from gateway.api.health import Health
from gateway.api.inference import Inference
from gateway.api.selection import SelectionRoutes
from gateway.api.websocket.session import ResponseSockets
from gateway.api.websocket.turn import SocketServices
from gateway.catalog.live import LiveCatalog
from gateway.catalog.loading import Source
from gateway.console import Console
from gateway.control.access import StoreAccess
from gateway.control.budgets import BudgetShares, keep_watching_budgets
from gateway.control.catalog_sync import CatalogSync
from gateway.control.catalog_writer import CatalogWriter
from gateway.control.presence import Presence
from gateway.control.reload import Reloader
from gateway.control.secret_encryption import SecretCipher
from gateway.encryption import Cipher
from gateway.endpoints.cooldowns import Cooldowns
from gateway.endpoints.discovery import Discovery
from gateway.endpoints.facts import Facts
from gateway.endpoints.kv_events.follower import KvEventFollower
from gateway.endpoints.model_lists import ModelLists
from gateway.endpoints.monitor import EndpointMonitor
from gateway.endpoints.report import SignalsReport
from gateway.endpoints.slow_endpoints import SlowEndpoints
from gateway.engine import feedback
from gateway.engine.background_responses import BackgroundResponses
from gateway.engine.fair_share import FairShares
from gateway.engine.garbage_collection import COLLECTOR
from gateway.engine.guarding import Guards
from gateway.engine.pipeline import Engine
from gateway.engine.queueing import Queues
from gateway.engine.response_cache import ResponseCache
from gateway.engine.services import Services
from gateway.engine.sinks import ReplyCopies
from gateway.errors import StartupError
from gateway.http.client.egress import Proxies, trusting
from gateway.http.client.upstream_client import UpstreamClient
from gateway.http.server.connections import ClientLimits, Connections, announce_close
from gateway.http.server.cors import Cors
from gateway.http.server.load_shedding import Shedder
from gateway.http.server.reply_sink import KeepAlive
from gateway.insight.recorder import Recorder
from gateway.responses.compaction import Compaction
from gateway.responses.interceptor import StoredResponses
from gateway.responses.routes import StoredStateRoutes
from gateway.responses.socket_memory import SocketMemories
from gateway.responses.store import ResponseStore
from gateway.scheduling.contracts import Replica
from gateway.scheduling.plugin_faults import PluginFaults
from gateway.settings import Settings, environment
from gateway.sign_in import sessions
from gateway.state.blobs import BlobCaps, Blobs
from gateway.state.redis import RedisState
from gateway.state.request_store import RequestStore
from gateway.telemetry.logs import LogWriter
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.request_log import log_request
from gateway.telemetry.traces import end_trace, open_tracer
from gateway.webhooks.monitor import Monitor
from gateway.webhooks.sender import Sender
from providers.formats.registry import MAIN_SURFACES

if TYPE_CHECKING:
    from gateway.api.ext_proc.server import PickerServer

_ANY_PATH = "/{path:(?s:.*)}"

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Gateway:
    app: web.Application
    metrics_app: web.Application  # for --metrics-port, where no key is needed
    health: Health
    engine: Engine
    catalog: LiveCatalog
    access: StoreAccess
    connections: Connections
    catalog_sync: CatalogSync
    picker: "PickerServer | None"


@contextlib.asynccontextmanager
async def build(
    settings: Settings,
    source: Source,
    logs: LogWriter,
    reload: asyncio.Event,
    private_redis: str | None = None,
    access_type: type[StoreAccess] = StoreAccess,
) -> AsyncIterator[Gateway]:
    """Setting `reload` has the file read again."""
    async with contextlib.AsyncExitStack() as stack:
        metrics = Metrics()
        metrics.watch("log_lines_dropped", "Log lines lost to a slow reader.", lambda: logs.dropped)
        metrics.watch_counts("task_failures", "Times that a background task raised.", background.failures, "task")
        state = await stores.open_state(settings, private_redis, metrics, stack)
        admin_key, secret_key = stores.load_keys(settings, has_redis=isinstance(state, RedisState))
        cipher = Cipher(secret_key, [key.get_secret_value() for key in settings.secret_key_fallbacks])
        catalog_sync = await stores.open_catalog(settings, source, state, SecretCipher(cipher), stack)
        catalog = catalog_sync.live
        metrics.follow(catalog)
        reloader = Reloader(catalog_sync, reload)
        presence = Presence(catalog_sync, reloader, settings.usage_retention_days)
        stack.push_async_callback(presence.leave)
        background.run_until_closed(stack, reloader.keep_watching)
        background.run_until_closed(stack, presence.keep_reporting)
        _watch_catalog(metrics, catalog_sync, reloader)
        eviction = state.eviction if isinstance(state, RedisState) else None
        if isinstance(state, RedisState):
            background.run_until_closed(stack, partial(keep_watching_budgets, catalog, state.tenants.watch_budgets))
        client = _upstream_client(settings)
        stack.push_async_callback(client.close)
        facts: dict[str, Facts] = {}
        model_lists = ModelLists(catalog, client, facts)
        background.run_until_closed(stack, model_lists.keep_fresh)
        anonymous = settings.allow_anonymous or settings.is_local
        access = access_type(catalog_sync, anonymous=anonymous, allowed_hosts=settings.allowed_host)
        replica = Replica(settings.region, PluginFaults(metrics.plugin_fault))
        queues, cooldowns = Queues(catalog), Cooldowns(state.fleet)
        services = Services(state, client, facts, model_lists, queues, cooldowns, SlowEndpoints(facts), replica)
        engine = _make_engine(services, metrics, logs)
        connections, shedder, fair_shares = _limit_clients(settings, metrics, stack)
        background.run_until_closed(
            stack, partial(COLLECTOR.keep_watching, lambda: max(engine.active, len(connections.open)))
        )
        background_responses = BackgroundResponses(catalog, state.background, client, fair_shares)
        engine.interceptors.append(background_responses)
        background.run_until_closed(stack, background_responses.keep_polling)
        signals = await _watch_fleet(catalog_sync, services, metrics, stack)
        _follow_kv_events(catalog, services, settings.kv_event_blocks, metrics, stack)

        if catalog.store_read and not (access.is_open or catalog.snapshot.tenants):
            way_out = (
                ": a gateway that has had one stays closed" if catalog.had_tenants else ", or pass --allow-anonymous"
            )
            log.warning("There are no tenants, so every request is refused. Add one%s", way_out)
        request_store = stores.open_request_store(settings, state)
        _record_requests(engine, request_store, metrics, stack)
        inference = Inference(engine, catalog, access, settings.max_body_bytes, shedder, fair_shares)
        connections.senders.tenants_share = inference.share_for
        if settings.store_responses and cipher.can_encrypt:
            caps = BlobCaps(int(settings.stored_responses_bytes), int(settings.stored_responses_bytes_per_tenant))
            blobs = await stores.open_blobs(settings, state, "stored_responses", caps, metrics, stack)
            store = ResponseStore(blobs, cipher, settings.stored_responses_ttl, settings.max_body_bytes, fair_shares)
            engine.interceptors.append(stored := StoredResponses(store))
            inference.stored_state = StoredStateRoutes(store)
            metrics.watch_counts(
                "stored_responses", "Responses kept, not kept, or not found.", stored.results, "result"
            )
        engine.interceptors.append(Compaction())
        await _add_guards_and_cache(engine, settings, cipher, metrics, stack)
        if tracer := open_tracer(os.environ):
            inference.tracer = tracer
            engine.observers.append(end_trace)
            stack.push_async_callback(asyncio.to_thread, tracer.close)
        if settings.stream_keepalive:
            inference.keepalive = KeepAlive(settings.stream_keepalive)
            background.run_until_closed(stack, inference.keepalive.keep_looking)
        memories = SocketMemories(settings.max_inflight_bytes)
        limits = settings.max_body_bytes, settings.stream_keepalive
        socket_services = SocketServices(engine, catalog, access, shedder, fair_shares, memories, *limits, tracer)
        sockets = ResponseSockets(socket_services, connections, inference.handle)
        _watch_sockets(metrics, sockets, memories)
        health = Health(metrics, lambda: catalog_sync.knows_store)
        writer = CatalogWriter(catalog_sync, presence)
        guard, sign_in_routes = AdminAuth(admin_key, catalog_sync), sign_in.routes_without_sign_in()
        if settings.oidc_issuer:
            blobs = await stores.open_blobs(settings, state, "sessions", sessions.CAPS, metrics, stack)
            sign_in_routes = _sign_in(settings, cipher, blobs, guard, writer)
        usage = UsageRoutes(catalog_sync, state, access, settings.usage_retention_days)
        admin_routes = [
            me_route(catalog_sync),
            *ObjectRoutes(catalog_sync, writer, state, client).routes(),
            *TenantRoutes(catalog_sync, writer).routes(),
            *StoreRoutes(catalog_sync, writer, presence, reloader, access, eviction).routes(),
            *PriceRoutes(catalog_sync).routes(),
            *LoadReport(catalog, state, signals).routes(),
            *usage.routes(),
            *SelectionRoutes(services, catalog, settings.booking_ttl, settings.max_body_bytes).routes(),
            *InsightRoutes(request_store).routes(),
            *_send_webhooks(settings, catalog_sync, services, metrics, stack).routes(),
        ]
        shares = BudgetShares(catalog, state.tenants)
        metrics.registry.register(shares)
        health.before_scrape += shares.refresh, signals.refresh

        app, metrics_app = web.Application(), web.Application()
        probes = [web.get("/healthz", health.alive), web.get("/readyz", health.ready)]
        metrics_app.add_routes([*probes, web.get("/metrics", health.metrics)])
        app.add_routes([*probes, web.get("/metrics", guard(health.metrics))])
        add_routes(app, with_document(Permissions(catalog_sync).attach(admin_routes)), guard)
        app.add_routes(web.get(path, with_errors(usage.own)) for path in ("/v1/usage", "/usage"))
        app.add_routes([*sign_in_routes, *Console().routes(), *sockets.routes()])
        app.on_response_prepare.append(announce_close)
        if settings.cors_origin:
            cors, access.origins = Cors(settings.cors_origin), frozenset(settings.cors_origin) - {"*"}
            app.on_response_prepare.append(cors.mark)
            app.router.add_options(_ANY_PATH, cors.preflight)
        for surface in MAIN_SURFACES.values():  # the catch-all below serves these too, but takes longer to find
            app.add_routes(web.post(f"/v1/{route}", inference.handle) for route in surface.routes)
        app.router.add_route("*", _ANY_PATH, inference.handle)
        picker = _picker(settings, engine, inference, metrics) if settings.ext_proc_port else None
        yield Gateway(app, metrics_app, health, engine, catalog, access, connections, catalog_sync, picker)


def _picker(settings: Settings, engine: Engine, inference: Inference, metrics: Metrics) -> "PickerServer":
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # the only forks here start other programs
    try:
        from gateway.api.ext_proc.picker import Picker
        from gateway.api.ext_proc.server import PickerServer
    except ImportError:
        raise StartupError("--ext-proc-port needs gRPC, which is an extra: pip install 'warmgate[ext-proc]'") from None
    picker = Picker(engine, inference, settings)
    metrics.watch("ext_proc_streams", "A proxy's open streams to the picker.", lambda: len(picker.streams))
    metrics.watch_counts("ext_proc_refused", "Streams refused for a bad message.", picker.refused, "reason")
    return PickerServer(picker, settings)


def _make_engine(services: Services, metrics: Metrics, logs: LogWriter) -> Engine:
    engine, queues = Engine(services), services.queues
    engine.observers += partial(feedback.learn, services), feedback.call_hooks
    engine.observers += metrics.request, partial(log_request, logs)
    metrics.watch_counts("bookings", "This replica's bookings.", services.bookings, "endpoint", gauge=True)
    metrics.watch_counts("queue_waiting", "This replica's requests in a queue.", queues.waiting, "model", gauge=True)
    metrics.watch_counts("queue_rejections", "Requests that a queue turned away.", queues.rejections, "model", "reason")
    return engine


async def _add_guards_and_cache(
    engine: Engine, settings: Settings, cipher: Cipher, metrics: Metrics, stack: contextlib.AsyncExitStack
) -> None:
    services, copies, blobs = engine.services, ReplyCopies(), None
    if cipher.can_encrypt:
        caps = BlobCaps(int(settings.response_cache_bytes), int(settings.response_cache_bytes_per_tenant))
        blobs = await stores.open_blobs(settings, services.state, "response_cache", caps, metrics, stack)
    guards, cache = Guards(services, copies), ResponseCache(services, blobs, cipher, copies)
    engine.opt_in += guards, cache
    stack.push_async_callback(guards.close)
    metrics.watch_counts("guard_results", "What came of guards' work.", guards.results, "guard", "result")
    metrics.watch_counts("response_cache", "Hits, misses and bypasses.", cache.results, "model", "result")
    metrics.watch_counts("response_cache_saved_usd", "What hits would have cost.", cache.saved_usd, "model")


def _upstream_client(settings: Settings) -> UpstreamClient:
    trust = trusting(settings.upstream_ca_file) if settings.upstream_ca_file else True
    return UpstreamClient(trust, _proxies(settings).for_url)


def _proxies(settings: Settings) -> Proxies:
    return Proxies(
        settings.upstream_proxy.get_secret_value() if settings.upstream_proxy else None,
        settings.upstream_no_proxy,
        environment() if settings.upstream_proxy_from_env else {},
    )


def _sign_in(
    settings: Settings, cipher: Cipher, blobs: Blobs, guard: AdminAuth, writer: CatalogWriter
) -> list[web.RouteDef]:
    issuer, public_url = str(settings.oidc_issuer), str(settings.public_url)
    needs = {"PUBLIC_URL": settings.public_url, "OIDC_CLIENT_ID": settings.oidc_client_id, "SECRET_KEY": cipher.key_id}
    if missing := [f"WARMGATE_{name}" for name, value in needs.items() if not value]:
        raise StartupError(f"WARMGATE_OIDC_ISSUER: sign-in also needs {' and '.join(missing)}")
    try:
        from gateway.sign_in.identity_provider import IdentityProvider
    except ImportError:
        raise StartupError("WARMGATE_OIDC_ISSUER: sign-in needs Authlib: pip install 'warmgate[oidc]'") from None
    trust = trusting(settings.upstream_ca_file) if settings.upstream_ca_file else ssl.create_default_context()
    proxy = _proxies(settings).for_url(URL(issuer))
    provider = IdentityProvider(settings, public_url + sign_in.CALLBACK, trust, str(proxy) if proxy else None)
    sealer = sessions.Sealer(cipher, issuer)
    store = sessions.Sessions(blobs, sealer, settings.session_ttl)
    cookies = Cookies(sealer, store, secure=URL(public_url).scheme == "https")
    guard.accept_sessions(cookies, {"full": settings.oidc_admins, "read_only": settings.oidc_read_only_admins})
    return sign_in.SignInRoutes(public_url, provider, store, cookies, guard, writer).routes()


def _limit_clients(
    settings: Settings, metrics: Metrics, stack: contextlib.AsyncExitStack
) -> tuple[Connections, Shedder, FairShares]:
    connections = Connections(
        ClientLimits(settings.max_connections, settings.header_timeout, settings.body_timeout, settings.idle_timeout)
    )
    shedder = Shedder(settings.max_requests, settings.max_loop_lag)
    shares = FairShares(settings.max_requests, settings.max_inflight_bytes, shedder.shed)
    background.run_until_closed(stack, connections.keep_sweeping)
    background.run_until_closed(stack, shedder.keep_measuring)
    metrics.watch("connections", "Clients' open connections.", lambda: len(connections.open))
    metrics.watch("inflight_bytes", "Large request bodies in memory.", lambda: shares.held_bytes)
    metrics.watch("loop_lag_seconds", "How late the event loop last was.", lambda: shedder.lag)
    metrics.watch_counts("shed", "Requests refused as overload.", shedder.shed, "reason")
    metrics.watch_counts("clients_dropped", "Connections ended by a limit.", connections.dropped, "reason")
    return connections, shedder, shares


def _watch_sockets(metrics: Metrics, sockets: ResponseSockets, memories: SocketMemories) -> None:
    metrics.watch("websockets", "Clients' open WebSockets.", lambda: sockets.open)
    metrics.watch("websocket_memory_bytes", "Responses that WebSockets remember.", lambda: memories.used_bytes)
    metrics.watch("websocket_memory_evicted", "Those forgotten for lack of room.", lambda: memories.evicted)


def _record_requests(engine: Engine, store: RequestStore, metrics: Metrics, stack: contextlib.AsyncExitStack) -> None:
    recorder = Recorder(store, metrics)
    stack.push_async_callback(recorder.close)
    engine.observers.append(recorder.observe)
    metrics.watch("request_records_dropped", "Request records never written.", lambda: recorder.dropped)


async def _watch_fleet(
    catalog_sync: CatalogSync, services: Services, metrics: Metrics, stack: contextlib.AsyncExitStack
) -> SignalsReport:
    discovery = Discovery(lambda: catalog_sync.merged.dns_names, catalog_sync.use_addresses)
    await discovery.start()
    background.run_until_closed(stack, discovery.keep_resolving)
    metrics.watch("dns_failing", "Names to discover by that do not resolve.", lambda: len(discovery.failing))
    fleet = services.state.fleet
    signals = EndpointMonitor(
        catalog_sync.live,
        services.transport,
        fleet,
        services.facts,
        services.corrector,
        services.slow_endpoints,
        services.kv_memory,
    )
    background.run_until_closed(stack, signals.keep_polling)
    metrics.registry.register(report := SignalsReport(signals, fleet))
    return report


def _follow_kv_events(
    catalog: LiveCatalog, services: Services, max_blocks: int, metrics: Metrics, stack: contextlib.AsyncExitStack
) -> None:
    prompts, tenants = services.sent_prompts, services.state.tenants
    follower = KvEventFollower(catalog, services.transport, tenants, services.corrector, prompts, max_blocks)
    follower.start()
    stack.callback(follower.close)
    stats, watch = prompts.stats, metrics.watch_counts
    watch("kv_events", "Engines' KV events, and faults in their streams.", stats.events, "endpoint", "type")
    watch("kv_event_prompts", "Requests, by how their blocks were found.", stats.prompts, "endpoint", "result")
    watch("kv_event_corrections", "Prefixes that events changed in the index.", stats.corrections, "endpoint", "change")
    watch("kv_event_ranks", "Ranks whose events are being followed.", stats.connected, "endpoint", gauge=True)
    watch("kv_event_blocks", "Blocks that an engine is known to hold.", stats.blocks, "endpoint", gauge=True)


def _send_webhooks(
    settings: Settings,
    catalog_sync: CatalogSync,
    services: Services,
    metrics: Metrics,
    stack: contextlib.AsyncExitStack,
) -> WebhookRoutes:
    deliveries = stores.open_deliveries(settings, services.state)
    sender = Sender(catalog_sync.live, deliveries, services.transport)
    meters, spend_restored = stores.own_view_of_spend(services.state)
    monitor = Monitor(catalog_sync, meters, services.cooldowns, spend_restored, deliveries, sender)
    background.run_until_closed(stack, sender.keep_sending)
    background.run_until_closed(stack, monitor.keep_looking)
    metrics.watch_counts("webhook_deliveries", "Events for webhooks, by result.", sender.results, "webhook", "result")
    return WebhookRoutes(catalog_sync, deliveries, sender)


def _watch_catalog(metrics: Metrics, catalog_sync: CatalogSync, reloader: Reloader) -> None:
    metrics.watch(
        "catalog_epoch", "The history that the stored catalog belongs to.", lambda: catalog_sync.version.epoch
    )
    metrics.watch("catalog_revision", "The stored catalog's revision in use.", lambda: catalog_sync.version.revision)
    metrics.watch("catalog_lost", "Whether Redis was emptied or rolled back.", lambda: catalog_sync.health == "lost")
    metrics.watch("catalog_faults", "Stored objects that do not fit.", lambda: len(catalog_sync.merged.faults))
    metrics.watch("catalog_file_error", "Whether the file's last edit was refused.", lambda: bool(reloader.error))
