"""Charges background responses when they end: as soon as a caller is shown that, or else when a poll of ours is."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

from gateway.catalog.live import LiveCatalog
from gateway.catalog.snapshot import Route, Snapshot
from gateway.engine.attempt.single import MAX_REPLY_BYTES
from gateway.engine.context import Ending, ProxiedRequest
from gateway.engine.fair_share import FairShares
from gateway.engine.pipeline import Proceed
from gateway.state import periods
from gateway.state.background import BackgroundResponse
from gateway.state.contract import Background, Charge, Counters, UsageKey
from gateway.tenancy import charges
from gateway.tenancy.hidden_reasoning import TOKENS_A_SECOND
from gateway.transport import LocalError, Progress, ReplySink, Transport, UpstreamError
from providers.background_responses import ResponseStatus, id_in, poll_request, read_status
from providers.credentials import CredentialError
from providers.usage import Usage, best_evidence

LONGEST_LIFE = 86400.0  # a response whose end is still unknown by then is charged at its most
_NOT_FOUND_SECONDS = 60.0  # a younger one may not have reached all of the provider's servers yet
_LOOK_SECONDS = 1.0
_ASKING_SECONDS = 10.0
_AT_ONCE = 16


class BackgroundResponses:
    """An Interceptor, for the routes that read, cancel or delete a response."""

    def __init__(self, catalog: LiveCatalog, background: Background, transport: Transport, shares: FairShares) -> None:
        self._catalog, self._background, self._transport = catalog, background, transport
        self._shares = shares

    def applies_to(self, request: ProxiedRequest) -> bool:
        return request.call.surface.routed_by == "state" and id_in(request.call.route) is not None

    async def intercept(self, request: ProxiedRequest, sink: ReplySink, proceed: Proceed) -> Ending:
        call, tenant = request.call, request.caller.tenant.id
        if not (response := await self._background.find(tenant, id_in(call.route) or "")):
            return await proceed(request, sink)
        if call.method == "DELETE":  # its usage goes with it, so read that first
            status = await self._ask(tenant, response)
            if status and status.has_ended:
                await self._settle(tenant, response, status)
            ending = await proceed(request, sink)
            await self._settle(tenant, response, status)
            return ending
        ending = await proceed(request, sink)
        status = await (self._ask(tenant, response) if call.streamed else self._read(tenant, ending.data))
        if status and status.has_ended:
            await self._settle(tenant, response, status)
        return ending

    async def keep_polling(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if due := await self._background.due():
                queue = iter(due)
                await asyncio.gather(*(self._poll(queue) for _ in range(min(len(due), _AT_ONCE))))

    async def _poll(self, queue: Iterator[tuple[str, BackgroundResponse]]) -> None:
        for tenant, response in queue:
            status, age = await self._ask(tenant, response), time.time() - response.began
            if status and status.has_ended:
                await self._settle(tenant, response, status)
            elif age > LONGEST_LIFE or (status is _NOT_FOUND and age > _NOT_FOUND_SECONDS):
                await self._settle(tenant, response, None)

    async def _ask(self, tenant: str, response: BackgroundResponse) -> ResponseStatus | None:
        """None if the provider cannot say now."""
        if not (route := _route(self._catalog.snapshot, response)):
            return None
        url, headers = poll_request(route.endpoint.adapter, response.id, route.upstream_model(response.asked))
        headers |= route.account.headers
        with contextlib.suppress(UpstreamError, LocalError, CredentialError, TimeoutError):
            async with asyncio.timeout(_ASKING_SECONDS):
                if signer := route.endpoint.signer:
                    headers = await signer.sign("GET", url, headers, b"")
                async with await self._transport.send("GET", url, headers, None, _ASKING_SECONDS, Progress()) as reply:
                    body, _ = await reply.read_up_to(MAX_REPLY_BYTES)
            return _NOT_FOUND if reply.status == 404 else await self._read(tenant, body)
        return None

    async def _read(self, tenant: str, body: bytes) -> ResponseStatus | None:
        return await self._shares.run_for(tenant, len(body), read_status, body)

    async def _settle(self, tenant: str, response: BackgroundResponse, status: ResponseStatus | None) -> None:
        counters = _counters(self._catalog.snapshot, response, None if status is _NOT_FOUND else status)
        attribution = response.member, response.user, response.tags
        key = UsageKey(periods.today(), response.key, response.model, response.endpoint, *attribution)
        await self._background.settle(tenant, response.id, Charge(key, counters) if counters else None)


_NOT_FOUND = ResponseStatus("", has_ended=False)


def _route(snapshot: Snapshot, response: BackgroundResponse) -> Route | None:
    """The scope outlasts a change of key, and the account a change of scope."""
    model = snapshot.model(response.asked)
    for route in model.routes if model else ():
        is_its_account = route.account.id == response.account or route.account.scope == response.scope
        if is_its_account and route.endpoint.id == response.endpoint:
            return route
    return None


def _counters(snapshot: Snapshot, response: BackgroundResponse, status: ResponseStatus | None) -> Counters | None:
    if not (status and (route := _route(snapshot, response))):
        cost, tokens = response.most_cost, (response.input_tokens, 0, 0, response.output_limit)
        return Counters(1, *tokens, cost=cost, estimated_requests=1, estimated_cost=cost)
    shown = max(status.output_estimate, response.output_delivered)
    if status.usage:
        usage, estimated = best_evidence(status.usage, True, response.input_tokens, response.output_delivered)
    elif status.has_failed and not shown:
        return None
    else:
        by_time = min(response.output_limit, round((time.time() - response.began) * TOKENS_A_SECOND))
        usage, estimated = Usage(response.input_tokens, max(shown, by_time)), True
    return charges.counters_on(snapshot, route, response.asked, usage, estimated, response.began)
