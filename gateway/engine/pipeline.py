"""A request's life: intercept, admit, place, attempt, settle, report."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Protocol

from gateway.engine import upstream_errors
from gateway.engine.admission import Admission
from gateway.engine.attempt import upstream_request
from gateway.engine.attempt.disaggregated import attempt_for
from gateway.engine.attempt.forwarded import ForwardingTransport
from gateway.engine.context import ABANDONED, Arrival, Ending, Failover, Observer, Outcome, ProxiedRequest
from gateway.engine.fair_share import UNSHARED, Share
from gateway.engine.placement.ranking import Ranker
from gateway.engine.precheck import Precheck
from gateway.engine.services import Services
from gateway.errors import GatewayError
from gateway.state.contract import Refused
from gateway.transport import EVENT_STREAM, ClientGone, ReplySink
from providers.failures import OVERFLOW_CODE, FailureKind

log = logging.getLogger(__name__)

Proceed = Callable[[ProxiedRequest, ReplySink], Awaitable[Ending]]


class Interceptor(Protocol):
    """A step around the pipeline. It runs before anything is held or booked."""

    def applies_to(self, request: ProxiedRequest) -> bool: ...

    async def intercept(self, request: ProxiedRequest, sink: ReplySink, proceed: Proceed) -> Ending:
        """Raise GatewayError to refuse, return an Ending to answer early, or call `proceed` once.

        To rewrite the request, proceed with `request.rewritten`. To watch a stream, proceed with a sink of your own.
        """


class Engine:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.interceptors: list[Interceptor] = []  # the outermost first
        self.opt_in: list[Interceptor] = []  # inside those: guards and the response cache, which cost others no call
        self.precheck = Precheck(services.state.tenants)  # for front ends
        self.observers: list[Observer] = [self.precheck.observe]
        self.active = 0
        self._strangers = Share.for_strangers()  # those refused before they joined a tenant's share
        self.cutting = False  # the drain is over, so a cancelled request's client is still there

    async def handle(self, arrival: Arrival, sink: ReplySink, reading: Awaitable[ProxiedRequest | Ending]) -> None:
        """Take one request to its end. `reading` is the front end's part; it may refuse, or answer by itself."""
        request, status, code = None, ABANDONED, ""
        versions: list[ProxiedRequest] = []
        self.active += 1
        try:
            if isinstance(read := await reading, Ending):
                ending = read
            elif chain := self._chain_for(read):
                versions.append(request := read)
                try:
                    ending = await self._intercept(chain, versions, read, sink)
                finally:
                    request = versions[-1]
            else:
                ending = await self._serve(request := read, sink)
            status = 200
            await sink.end(ending.data, ending.content_type)
        except ClientGone:
            sink.abort()
        except (Exception, asyncio.CancelledError) as raised:
            if not (error := self._error_for(raised, arrival, sink)):
                raise
            status, code = error.status, error.code
            error.__traceback__ = None  # it leads back here, and that cycle would keep the body until a collection
            if request is None and isinstance(raised, GatewayError):  # it may not have waited for any turn yet
                await (self._strangers if arrival.share is UNSHARED else arrival.share).wait_turn()
            await sink.fail(error)
        finally:
            self.active -= 1
            arrival.share.free(versions or [request])
            arrival.share.close()
            if status == ABANDONED and request and request.is_complete:  # it left only during the settlement
                status = 200
            self._report(Outcome.of(arrival, request, status, code))

    def _chain_for(self, request: ProxiedRequest) -> list[Interceptor]:
        interceptors, model = self.interceptors, request.model.spec
        is_modelless = request.call.surface.routed_by != "model"
        if model.guards or model.response_cache or request.caller.tenant.spec.guards or is_modelless:
            interceptors = interceptors + self.opt_in
        chain: list[Interceptor] = []
        for one in interceptors:  # a comprehension would be one more call
            if one.applies_to(request):
                chain += (one,)
        return chain

    async def _intercept(
        self, chain: Sequence[Interceptor], versions: list[ProxiedRequest], request: ProxiedRequest, sink: ReplySink
    ) -> Ending:
        """`versions` gathers the rewrites, since the last one is what the outcome describes."""
        versions.append(request)
        if not chain:
            return await self._serve(request, sink)
        return await chain[0].intercept(request, sink, partial(self._intercept, chain[1:], versions))

    async def _serve(self, request: ProxiedRequest, sink: ReplySink) -> Ending:
        ranker = Ranker(self.services, request)
        async with Admission(self.services, ranker) as admission:  # leaving it settles, on every exit
            await ranker.find_allowed_routes()
            await admission.admit(sink.headers)
            await ranker.keep_capable_routes()  # this may convert the request, so it comes after the limits
            ranker.rank()
            return await self._attempt(admission, sink)

    async def _attempt(self, admission: Admission, sink: ReplySink) -> Ending:
        """Try one endpoint after another."""
        request, pinned = admission.request, bool(admission.request.pin)
        failed: list[upstream_errors.Failed] = []
        attempts_left, refusal = request.model.spec.max_attempts, None
        if forwarder := request.arrival.forwarder:
            admission.send_through(ForwardingTransport(admission, forwarder, sink.headers))
        while request.untried and attempts_left:
            booking = await admission.book()
            if isinstance(booking, Refused):
                refusal = booking
                break
            exchange = await upstream_request.begin_attempt(self.services, request, booking.candidate, sink.headers)
            if booking.candidate.route.endpoint.provider.kv_events and request.match is not None:
                arrival = request.arrival
                self.services.sent_prompts.sending(arrival.id, booking.candidate.route, exchange, arrival.share.run_on)
            attempt = admission.billable = attempt_for(admission, booking.candidate, exchange, sink)
            result = await attempt.run()
            if isinstance(result, Ending):
                request.is_complete = True
                return result
            failed.append(upstream_errors.Failed(attempt.route, result, admission.failed(result)))
            if result.kind not in (FailureKind.REQUEST, FailureKind.OVERFLOW):
                request.failures.append(Failover(attempt.route.endpoint.id, result.kind.value, result.reason))
            if attempt.started or attempt.billed:  # the client has part of a reply, or would pay for two
                raise upstream_errors.interrupted(attempt.route, result)
            admission.billable = None
            if result.kind is FailureKind.REQUEST or (forwarder and forwarder.is_used):
                break
            if result.kind is FailureKind.OVERFLOW:  # it rules out a whole target, so needs no other bound
                admission.ranker.overflowed(attempt.route)
            else:
                attempts_left -= 1
        untried = bool(request.untried) and not refusal
        overflow = upstream_errors.overflow(request, failed)
        error = overflow or upstream_errors.exhausted(failed, refusal, untried=untried, pinned=pinned)
        if error.code == OVERFLOW_CODE and request.call.streamed and request.call.surface.overflows_in_stream:
            await sink.begin(EVENT_STREAM, None)
        raise error

    def _error_for(self, raised: BaseException, arrival: Arrival, sink: ReplySink) -> GatewayError | None:
        """What to tell the client, unless the request was cancelled because it left."""
        if isinstance(raised, GatewayError):
            return raised
        if isinstance(raised, Exception):
            log.error("Request %s failed inside the gateway", arrival.id, exc_info=raised)
            return GatewayError("internal", "The gateway failed. Its log has the cause, under this request's id.")
        if self.cutting and sink.connected:
            return GatewayError("not_ready", "This replica shut down before the reply was complete. Try again.")
        return None

    def _report(self, outcome: Outcome) -> None:
        for observe in self.observers:
            try:
                observe(outcome)
            except Exception:
                log.exception("An observer of request %s failed", outcome.id)
