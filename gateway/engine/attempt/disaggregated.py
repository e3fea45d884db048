"""An attempt in two legs: one worker reads the prompt, and hands its KV cache to another that writes the reply.

The decode worker is the request's own booking. The prefill worker has an `Admission` of its own, within `run`.
"""

import asyncio
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from gateway.catalog.snapshot import Route
from gateway.engine import upstream_errors
from gateway.engine.admission import Admission
from gateway.engine.attempt.deadlines import Deadlines
from gateway.engine.attempt.single import Attempt
from gateway.engine.attempt.upstream_request import exchange_for
from gateway.engine.context import Ending, PrefillFailover
from gateway.engine.placement.prefill import PrefillRanker
from gateway.errors import GatewayError
from gateway.scheduling.contracts import Candidate
from gateway.state.contract import Refused
from gateway.transport import Progress, ReplySink, UpstreamResponse
from providers.disaggregation import DecodeLeg, PrefillLeg, bootstrap
from providers.exchange import Exchange
from providers.failures import Failure, FailureKind

HEADER = "x-warmgate-prefill-endpoint"
_TRACE = ("traceparent", "tracestate")
# Neither is a fault of the worker that it is reported for, so neither cools it.
_NO_HANDOVER = Failure(FailureKind.UNSUPPORTED, "sent no kv_transfer_params; it may lack a KV connector", 502)
_NO_PREFILL = Failure(FailureKind.UNSUPPORTED, "had no prefill worker", 502)


def attempt_for(admission: Admission, candidate: Candidate, exchange: Exchange, sink: ReplySink) -> Attempt:
    """In two legs if the model's handler says so, and otherwise in one."""
    request = admission.request
    if not exchange.streamed:
        admission.guess_prefill()
    if handler := request.plan.disaggregated:
        request.prefill_endpoint = ""
        sink.headers.pop(HEADER, None)
        if handler.wants_prefill(request, candidate):
            return DisaggregatedAttempt(admission, candidate.route, exchange, sink)
    return Attempt(admission, candidate.route, exchange, sink)


class _Prefill(Attempt):
    """Its reply is for the gateway alone."""

    def __init__(self, admission: Admission, route: Route, leg: PrefillLeg, sink: ReplySink) -> None:
        super().__init__(admission, route, leg, sink)
        self.leg = leg
        # It is not streamed, but all of it comes before the first output.
        self._deadlines = Deadlines(route.endpoint.provider.timeouts, sink, streamed=True)

    def _output_begins(self, headers: Mapping[str, str]) -> None:
        pass

    def _note_ownership(self, ids: Sequence[str]) -> None:
        pass


class DisaggregatedAttempt(Attempt):
    def __init__(self, admission: Admission, route: Route, exchange: Exchange, sink: ReplySink) -> None:
        super().__init__(admission, route, exchange, sink)
        self._whole = exchange
        services = admission.ranker.services
        self._worker = Admission(services, PrefillRanker(services, admission.ranker, route))
        self._failed: list[upstream_errors.Failed] = []
        self._refusal: Refused | None = None
        self._prefilled = asyncio.Event()

    async def run(self) -> Ending | Failure:
        """It keeps its decode booking while it waits for a prefill worker.

        That cannot deadlock: whoever has booked a prefill worker has a decode worker too.
        """
        sequential = self.route.endpoint.adapter.kv_transfer == "sequential"
        legs = self._one_after_the_other if sequential else self._both_at_once
        may_wait = not (sequential or self._other_ways())
        async with self._worker as worker:
            worker.ranker.rank()
            while worker.request.untried and len(self._failed) < self._request.model.spec.max_attempts:
                booking = await worker.book(may_wait=may_wait)
                if isinstance(booking, Refused):
                    self._refusal = booking
                    break
                self._request.prefill_predicted = booking.candidate.cached_tokens
                self._admission.prefill_done()  # that load is now booked on the prefill worker
                if result := await legs(booking.candidate):
                    return result
                worker.free()
        return await self._decode(self._whole) if sequential else self._give_up()

    async def _one_after_the_other(self, candidate: Candidate) -> Ending | Failure | None:
        """None if the prefill worker failed."""
        prefill = await self._prefill(candidate, None)
        self.progress = prefill.progress  # a caller that leaves now has still had its prompt read
        result = await prefill.run()
        self.progress = Progress()
        if isinstance(result, Failure) or not prefill.leg.handover:
            self._prefill_failed(prefill.route, result if isinstance(result, Failure) else _NO_HANDOVER)
            return None
        self._prefill_served(prefill)
        self.progress = prefill.progress
        leg = await self._request.arrival.share.run(DecodeLeg, self._whole, prefill.leg.handover, prefill.leg)
        self.progress = Progress()
        return await self._decode(leg)

    async def _both_at_once(self, candidate: Candidate) -> Ending | Failure | None:
        """Each worker waits for the other, so when one fails the other must be hung up on."""
        endpoint = candidate.route.endpoint
        host = endpoint.spec.bootstrap_host or urlsplit(endpoint.adapter.origin).hostname or ""
        room = bootstrap(host, endpoint.spec.bootstrap_port)
        prefill = await self._prefill(candidate, room)
        leg = await self._request.arrival.share.run(DecodeLeg, self._whole, room, prefill.leg)
        prefilling = asyncio.create_task(prefill.run())
        decoding = asyncio.create_task(self._decode(leg, True))
        try:
            await asyncio.wait((prefilling, decoding), return_when=asyncio.FIRST_COMPLETED)
            if not prefilling.done():
                return decoding.result()
            if isinstance(result := prefilling.result(), Ending):
                self._prefill_served(prefill)
                return await decoding
            decoding.cancel()
            await asyncio.wait((decoding,))
            self.progress = Progress()
            self._prefill_failed(prefill.route, result)
            return None
        finally:
            prefilling.cancel()
            decoding.cancel()

    async def _decode(self, exchange: Exchange, early: bool = False) -> Ending | Failure:
        if not early:
            self._prefilled.set()
        self._exchange = exchange
        self._deadlines = Deadlines(self.route.endpoint.provider.timeouts, self._sink, exchange.streamed)
        return await super().run()

    def _await_answer(self) -> None:
        if self._prefilled.is_set():  # until then the silence is the prefill worker's
            super()._await_answer()

    async def _receive(self, response: UpstreamResponse) -> Ending | Failure:
        if 200 <= response.status < 300:
            await self._prefilled.wait()  # until then the leg may be begun again, and its cached count is unknown
        return await super()._receive(response)

    async def _prefill(self, candidate: Candidate, room: dict[str, object] | None) -> _Prefill:
        request, route = self._request, candidate.route
        leg = await request.arrival.share.run(PrefillLeg, await exchange_for(request, candidate), room)
        leg.headers |= {name: self._whole.headers[name] for name in _TRACE if name in self._whole.headers}
        if route.endpoint.provider.kv_events and request.match is not None:
            self._worker.services.sent_prompts.sending(request.arrival.id, route, leg, request.arrival.share.run_on)
        return _Prefill(self._worker, route, leg, self._sink)

    def _prefill_served(self, prefill: _Prefill) -> None:
        booking = self._worker.booking
        assert booking
        self._worker.services.cooldowns.succeeded(booking.offer, booking.suspect)
        self._worker.got_answer()
        self._worker.free(self._request.tokens)
        prefill.leg.body = b""
        self._request.prefill_endpoint = prefill.route.endpoint.id
        self._sink.headers[HEADER] = prefill.route.endpoint.header
        self._prefilled.set()
        self._await_answer()

    def _prefill_failed(self, route: Route, failure: Failure) -> None:
        self._failed.append(upstream_errors.Failed(route, failure, self._worker.failed(failure)))
        if failure.kind in (FailureKind.REQUEST, FailureKind.OVERFLOW):
            raise upstream_errors.UpstreamRefusal(route, failure)
        self._request.failures.append(PrefillFailover(route.endpoint.id, failure.kind.value, failure.reason))

    def _other_ways(self) -> list[Candidate]:
        """What may still be tried. Other decode workers of this target would need the same prefill workers."""
        if len(self._request.sent) >= self._request.model.spec.max_attempts:
            return []
        untried, target = self._request.untried, self.route.target
        return [c for c in untried if c.route.endpoint.spec.role == "both" or c.route.target is not target]

    def _give_up(self) -> Failure:
        self._request.untried, refusal = self._other_ways(), self._refusal
        if self._request.untried:
            return _NO_PREFILL
        if self._failed or refusal:
            raise upstream_errors.exhausted(self._failed, refusal, untried=False, pinned=False)
        raise GatewayError("no_endpoints", f"{self.route.endpoint.id} needs a prefill worker, and none can be used.")
