"""The routes that apps call."""

from functools import partial
from typing import Protocol

from aiohttp import web

from gateway.affinity.checkpoint_store import CheckpointStore
from gateway.affinity.checkpoints import Resumption
from gateway.api import read_request
from gateway.api.models import ModelList
from gateway.catalog.live import LiveCatalog
from gateway.engine.context import Arrival, Ending, ProxiedRequest
from gateway.engine.fair_share import FairShares, Share
from gateway.engine.pipeline import Engine
from gateway.engine.placement import modelless
from gateway.errors import GatewayError
from gateway.http.server.body import discard_body, read_body
from gateway.http.server.incoming import Incoming
from gateway.http.server.load_shedding import Shedder
from gateway.http.server.reply_sink import HttpSink, KeepAlive
from gateway.responses.routes import StoredStateRoutes
from gateway.scheduling.eligibility import usable_model
from gateway.telemetry.traces import Tracer
from gateway.tenancy.access import Access
from providers.formats.common.surface import StreamForm, Surface
from providers.formats.registry import error_surface, sdk_surface


class ReplyForm(Protocol):
    """What reading a request settles about its reply."""

    headers: dict[str, str]
    surface: Surface
    form: StreamForm | None


class Inference:
    """Authenticates and reads a request. The engine does the rest."""

    def __init__(
        self,
        engine: Engine,
        catalog: LiveCatalog,
        access: Access,
        max_body_bytes: int,
        shedder: Shedder,
        shares: FairShares,
    ) -> None:
        self.keepalive: KeepAlive | None = None
        self.stored_state: StoredStateRoutes | None = None
        self.tracer: Tracer | None = None
        self._engine, self._catalog, self._access = engine, catalog, access
        self._max_body_bytes, self._shedder, self._shares = max_body_bytes, shedder, shares
        self.checkpoints = CheckpointStore()
        self._models = ModelList(catalog, engine.services)

    def arrive(self, request: Incoming) -> Arrival:
        arrival = Arrival.now("req")
        if self.tracer:
            arrival.trace = self.tracer.begin(request.method, request.headers)
        return arrival

    def share_for(self, data: bytes) -> Share | None:
        """Whose turn a request that begins with `data` waits for, when it cannot be parsed at once."""
        try:
            caller = self._access.authenticate(read_request.keys_in_head(data))
        except GatewayError:
            return None
        return self._shares.idle(caller.tenant.id, is_alone=self._catalog.snapshot.has_lone_tenant)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        arrival = self.arrive(request)
        sink = HttpSink(request, arrival.id)
        try:
            await self._engine.handle(arrival, sink, self.read(request, arrival, sink))
        finally:
            sink.stop_keeping_alive()
        response = sink.response()
        if not request.content.is_eof():
            await discard_body(request, response, arrival.share)
        return response

    async def read(self, request: Incoming, arrival: Arrival, sink: ReplyForm) -> ProxiedRequest | Ending:
        route, path_model = read_request.split_path(request.path)
        headers = read_request.headers_with_keys(request)
        sdk = sdk_surface(route, headers)
        sink.surface = error_surface(route, sdk)
        if sdk.request_id_header:
            sink.headers[sdk.request_id_header] = arrival.id
        listed = sink.surface.listed_model(route) if request.method in ("GET", "HEAD") else None
        surface = read_request.surface_of(request.method, route) if listed is None else None
        arrival.format = (surface.label or surface.format.name) if surface else "models"
        self._shedder.check(self._engine.active, request)
        identify = partial(self._access.authenticate, headers)
        try:
            caller = identify()
        except GatewayError:
            caller = await self._access.reconsider(headers)
        arrival.tenant, arrival.key, arrival.member = caller.tenant.name, caller.key_id, caller.member_id
        snapshot = self._catalog.snapshot
        share = arrival.share = self._shares.join(caller.tenant.id, is_alone=snapshot.has_lone_tenant)
        if surface is None:
            return Ending(await self._models.describe(caller, listed or "", sink.surface, share))

        model = None
        if surface.routed_by == "account":  # a tenant with no account of its own is refused before it uploads anything
            model = modelless.passthrough(snapshot, caller, request.method, route)
        size = None if "content-encoding" in request.headers else request.content_length
        if surface.routed_by != "state" and request.body_exists and self._engine.precheck.is_worth_it(caller, size):
            await self._engine.precheck.check_unread(caller, size, sink.headers)
        raw = await read_body(request, self._max_body_bytes, share)
        resumption = Resumption.begin(self.checkpoints, caller.tenant.id, surface, raw)
        call, asked = await read_request.read_in_share(share, surface, route, raw, request, path_model, resumption)
        if surface.routed_by == "state":
            all_store = partial(modelless.all_store, snapshot, caller)
            if self.stored_state and (answer := await self.stored_state.answer(caller, call, all_store)):
                return Ending(answer)
            model = modelless.stores(snapshot, caller)
        if model:
            asked = model.name
        else:
            arrival.streamed = call.streamed
            model = usable_model(snapshot, caller, asked)
        arrival.model = model.name
        if caller.budgeted:
            await self._engine.precheck.check_parsed(caller, call, model, snapshot, sink.headers)
        if call.streamed:
            sink.form = surface.stream_form(call.query)
        if call.streamed and not surface.opaque and self.keepalive and isinstance(sink, HttpSink):
            sink.keep_alive(self.keepalive, model.spec.queue.timeout if model.spec.queue else None)
        services = self._engine.services
        return await read_request.proxied(services, arrival, call, asked, model, caller, identify, snapshot, resumption)
