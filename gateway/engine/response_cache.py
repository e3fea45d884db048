"""Answers a request with the reply that the same tenant got to the very same request. See docs/response-cache.md."""

import contextlib
import hmac
import time
from collections import Counter, defaultdict
from typing import NamedTuple

import msgspec

from gateway.encryption import CannotDecrypt, Cipher
from gateway.engine.admission import Admission
from gateway.engine.context import Ending, ProxiedRequest
from gateway.engine.pipeline import Proceed
from gateway.engine.placement.ranking import Ranker
from gateway.engine.services import Services
from gateway.engine.sinks import MAX_COPY_BYTES, CopyingSink, ReplyCopies
from gateway.errors import GatewayError
from gateway.state.blobs import Blob, Blobs, TooLarge
from gateway.state.contract import Unavailable
from gateway.transport import ReplySink
from providers.client_request import state_refs
from providers.formats.common import piecewise
from providers.formats.common.history_bytes import raw_fields
from providers.formats.common.reply_events import dumps
from providers.models.price import NANO

HEADER = "x-warmgate-response-cache"
_KEPT_HEADERS = ("x-warmgate-dropped", "x-warmgate-adapted")
_MAX_ENTRY_BYTES = MAX_COPY_BYTES + (64 << 10)
_MAX_SECONDS_DIGITS = 10


class Directives(NamedTuple):
    """A request's Cache-Control header, as in RFC 9111. Others are ignored."""

    no_store: bool = False
    no_cache: bool = False
    only_if_cached: bool = False
    max_age: int | None = None
    min_fresh: int = 0

    @classmethod
    def of(cls, header: str) -> "Directives":
        parts = (part.partition("=") for part in header.lower().split(","))
        given = {name.strip(): value.strip(' \t"') for name, _, value in parts}

        def seconds(name: str) -> int:
            """What is not a number counts as none, so a malformed `max-age` gets a fresh reply."""
            value = given.get(name, "")
            return int(value.lstrip("0")[:_MAX_SECONDS_DIGITS] or 0) if value.isascii() and value.isdigit() else 0

        max_age = seconds("max-age") if "max-age" in given else None
        return cls("no-store" in given, "no-cache" in given, "only-if-cached" in given, max_age, seconds("min-fresh"))

    def oldest(self, ttl: float) -> float:
        """The age from which a reply will not do."""
        return 0 if self.no_cache else min(ttl - self.min_fresh, ttl if self.max_age is None else self.max_age)


class _Entry(msgspec.Struct, array_like=True):
    made_at: float  # by the wall clock, since a blob's own life is renewed by each use
    data: bytes
    content_type: str
    headers: dict[str, str]
    cost: int  # what the request that made it was charged, in nano-dollars


class ResponseCache:
    """An Interceptor. It is inside the guards, so they see every request, and it keeps nothing that they took out."""

    def __init__(self, services: Services, blobs: Blobs | None, cipher: Cipher, copies: ReplyCopies) -> None:
        """With no `blobs`, for lack of a secret key, every request bypasses it."""
        self.results: Counter[tuple[str, str]] = Counter()  # by model and result
        self.saved_usd: defaultdict[str, float] = defaultdict(float)  # by model
        self._services, self._blobs, self._cipher, self._copies = services, blobs, cipher, copies

    def applies_to(self, request: ProxiedRequest) -> bool:
        return request.model.spec.response_cache is not None

    async def intercept(self, request: ProxiedRequest, sink: ReplySink, proceed: Proceed) -> Ending:
        settings, share = request.model.spec.response_cache, request.arrival.share
        assert settings
        headers = request.call.headers.items()
        asked = Directives.of(",".join(value for name, value in headers if name.lower() == "cache-control"))
        may_keep = self._blobs and request.caller.tenant.spec.store_responses and not asked.no_store
        name = await share.run(self._name, request) if may_keep else None
        oldest = asked.oldest(settings.ttl)
        if name and oldest > 0 and (entry := await self._load(request, name)) and _age(entry) < oldest:
            return await self._replay(request, sink, entry)
        self._note(request, sink, "miss" if name else "bypass")
        if asked.only_if_cached:
            message = "No reply to this request is cached, and its Cache-Control header says only-if-cached."
            raise GatewayError("not_cached", message, retryable=False)
        if not name:
            return await proceed(request, sink)
        with CopyingSink(sink, self._copies) as copy:
            copy.add(ending := await proceed(request, copy))  # whatever is not a whole, successful reply raises
            if request.is_complete and not (copy.is_truncated or request.left_state):
                kept = {header: sink.headers[header] for header in _KEPT_HEADERS if header in sink.headers}
                cost = request.charged.cost if request.charged else 0
                entry = _Entry(time.time(), copy.data, copy.content_type, kept, cost)
                await self._save(request, name, entry, settings.ttl)
        return ending

    async def _replay(self, request: ProxiedRequest, sink: ReplySink, entry: _Entry) -> Ending:
        """A hit is admitted as any request is, so it gets round no model list or limit. It books no endpoint."""
        call, ranker = request.call, Ranker(self._services, request)
        async with Admission(self._services, ranker) as admission:
            await ranker.find_allowed_routes()
            await admission.admit(sink.headers)
            data = await request.arrival.share.run_on(
                len(entry.data), call.surface.with_new_ids, entry.data, call.streamed
            )
            admission.bill.replayed_cost = entry.cost
        self._note(request, sink, "hit")
        self.saved_usd[request.model.name] += entry.cost / NANO
        sink.headers |= entry.headers | {"age": str(int(_age(entry)))}
        return Ending(data, entry.content_type)

    def _note(self, request: ProxiedRequest, sink: ReplySink, result: str) -> None:
        sink.headers[HEADER] = result
        self.results[request.model.name, result] += 1

    def _name(self, request: ProxiedRequest) -> str | None:
        """None if no earlier reply could stand for its own. The hash is keyed, so it confirms no guess at a prompt."""
        call, tenant, model = request.call, request.caller.tenant, request.model
        surface = call.surface
        if surface.opaque or not call.generates or not all(ref.strippable for ref in state_refs(call)):
            return None
        if surface.asks_to_store(call.outline, any(route.stores for route in model.routes)):
            return None
        targets = [target.model_dump(mode="json", exclude={"price", "weight"}) for target in model.spec.targets]
        route = call.route, call.query, call.streamed, request.pin, surface.format.headers(call.headers, None)
        fields = {
            name: value for name, value in sorted(raw_fields(call.raw).items()) if name not in call.private_fields
        }
        key = self._cipher.encrypt(b"names", _context(request, "names"))
        text = piecewise.dumps([request.asked, targets, tenant.spec.providers, route, fields], dumps, call.weight)
        return hmac.digest(key, text, "sha256").hex()

    async def _load(self, request: ProxiedRequest, name: str) -> _Entry | None:
        def opened(value: bytes) -> _Entry:
            return msgspec.msgpack.decode(self._cipher.decrypt(value, _context(request, name)), type=_Entry)

        assert self._blobs
        with contextlib.suppress(Unavailable, TooLarge, CannotDecrypt):
            (chain,) = await self._blobs.get(request.caller.tenant.id, [name], 1, _MAX_ENTRY_BYTES)
            if chain:
                return await request.arrival.share.run_on(len(chain[0].value), opened, chain[0].value)
        return None

    async def _save(self, request: ProxiedRequest, name: str, entry: _Entry, ttl: float) -> None:
        """Before the reply ends, so that a client which asks again at once has a hit on any replica."""

        def encrypted() -> bytes:
            return self._cipher.encrypt(msgspec.msgpack.encode(entry), _context(request, name))

        assert self._blobs
        value = await request.arrival.share.run_on(len(entry.data), encrypted)
        with contextlib.suppress(Unavailable):
            await self._blobs.put(request.caller.tenant.id, [Blob(name, value, ttl=ttl)])


def _age(entry: _Entry) -> float:
    return max(0.0, time.time() - entry.made_at)


def _context(request: ProxiedRequest, name: str) -> str:
    return f"response cache\n{request.caller.tenant.id}\n{name}"
