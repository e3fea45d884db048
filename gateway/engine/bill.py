"""The money side of one request: what it holds, what it is charged, and what its caller is told of both."""

import time
from collections.abc import Awaitable, Hashable
from operator import attrgetter
from typing import Protocol

from msgspec.structs import replace

from gateway.catalog.snapshot import Route
from gateway.engine.context import ProxiedRequest
from gateway.engine.services import Services
from gateway.state.background import BackgroundResponse
from gateway.state.contract import FRESH_SECONDS, AdmitResult, Charge, Counters, Hold
from gateway.tenancy import charges, holds, limits, pricing
from gateway.tenancy.hidden_reasoning import TOKENS_A_SECOND, reasons_unasked
from gateway.transport import Progress
from providers.background_responses import ID
from providers.usage import Usage

RESPONSE_CACHE = "(response cache)"  # in usage, in place of an endpoint
_QUICK_TO_PRICE = 4 << 10  # bytes of a request
_CONCURRENCY = attrgetter("concurrency")


class Billable(Protocol):
    """An attempt, as its settlement sees it."""

    route: Route
    progress: Progress
    complete: bool  # the upstream gave the whole reply

    def used(self, input_estimate: int) -> tuple[Usage, bool]:
        """The tokens used so far, and whether that is an estimate."""

    def output_estimate(self) -> int:
        """The tokens of output that have shown."""


class Bill:
    def __init__(self, services: Services, request: ProxiedRequest) -> None:
        self.hold: Hold | None = None
        self.tokens = 0  # used, once it is settled
        self.replayed_cost: int | None = None  # if the response cache answers: what that reply cost when it was made
        self._services, self._request, self._began = services, request, time.time()
        self._headers: dict[str, str] = {}
        self._budget_left: int | None = None
        self._background: BackgroundResponse | None = None  # what goes on at the provider
        call = request.call  # its body may be gone by the settlement
        self.in_background = call.outline.get("background") is True
        self._expected = call.surface.expected_usage(call.outline, call.form)
        self._asks_for_reasoning = "reasoning" in call.findings().preferred

    async def open(self, reply_headers: dict[str, str]) -> None:
        """Work out the hold, if the caller has any limits."""
        self._headers, request = reply_headers, self._request
        if request.caller.meters:
            terms = request, request.snapshot, request.routes, request.output_allowance, request.continues_stored
            if request.caller.budgeted and len(request.call.raw) > _QUICK_TO_PRICE:  # it may be many tools or documents
                self.hold = await request.arrival.share.run(holds.hold_for, *terms)
            else:
                self.hold = holds.hold_for(*terms)
            limits.check_fits(self.hold)

    def admitted(self, result: AdmitResult) -> None:
        """Raises GatewayError if it was not."""
        if hold := self.hold:
            self._headers |= limits.rate_headers(hold.meters, result.rate_usage)
            self._budget_left = result.budget_left
            if self._request.call.streamed or self._request.call.surface.opaque:  # it may begin before the settlement
                self._tell(None)
            if result.denial:
                raise limits.refusal(hold, result.denial)

    def quote(self, attempt: Billable) -> None:
        """For a whole reply that is passed on as it comes, such as speech. Its request says what it costs."""
        if self._request.call.generates:
            self._tell(self._charge(attempt.route, *attempt.used(self._request.tokens))[1].counters)

    def settle(self, attempt: Billable | None, *, has_left: bool) -> list[Awaitable[object]]:
        """Release the hold and write the charge. Return the writes that the caller's next request must not race."""
        request, tenants, hold = self._request, self._services.state.tenants, self.hold
        tenant, charge = request.caller.tenant.id, None
        writes: list[Awaitable[object]] = []
        if attempt and self._background and not (attempt.complete and request.call.streamed):
            self.tokens = request.tokens + request.output_tokens
            writes.append(self._leave_running(self._background, attempt.output_estimate()))
        elif attempt and attempt.progress.connected and request.call.generates:
            usage, request.estimated = self._usage(attempt, has_left)
            request.usage, charge = self._charge(attempt.route, usage, request.estimated)
            request.charged = charge.counters
            self.tokens = charge.counters.input_tokens + charge.counters.output_tokens
            if self._background:  # it was followed to its end, though someone else may have seen that first
                self._services.state.background.settle(tenant, self._background.id, charge)
                charge = None
        elif self.replayed_cost is not None:
            request.charged = Counters(requests=1, response_cache_hits=1, response_cache_saved=self.replayed_cost)
            charge = Charge(charges.usage_key(request, RESPONSE_CACHE), request.charged)
        if not request.call.streamed:
            self._tell(request.charged)
        written = tenants.settle(tenant, hold, charge, 0 if charge else self.tokens)
        has_limit = hold and any(map(_CONCURRENCY, hold.meters))
        if has_limit and (time.time() - self._began > FRESH_SECONDS or tenants.was_near_concurrency_limit(tenant)):
            writes.append(written)
        return writes

    def _charge(self, route: Route, usage: Usage, estimated: bool) -> tuple[Usage, Charge]:
        request = self._request
        if self._expected:
            price = request.snapshot.price(route, request.asked)
            usage = pricing.with_expected(usage, estimated, self._expected, price)
        return usage, charges.charge_for(request, request.snapshot, route, usage, estimated, self._began)

    def _tell(self, charged: Counters | None) -> None:
        self._headers |= limits.money_headers(charged, self._budget_left)

    # ---- Usage that was not reported

    def _usage(self, attempt: Billable, has_left: bool) -> tuple[Usage, bool]:
        request, services = self._request, self._services
        usage, estimated = attempt.used(request.tokens)
        if not estimated:
            services.missing_cached_counts.fill_in(attempt.route.cache, usage, request.arrival.started)
            kind, visible = self._kind(attempt.route), attempt.output_estimate()
            services.hidden_reasoning.learn(kind, usage, visible, is_asked_for=self._asks_for_reasoning)
        elif self.in_background and not self._background:  # it goes on, and there is no way to ask how it ended
            usage.output_tokens = max(usage.output_tokens, request.output_allowance)
        elif request.output_allowance and not usage.fault:
            if usage.cached_tokens is None and not request.is_complete:
                predicted = request.prefill_predicted if request.prefill_endpoint else request.tried[-1].cached_tokens
                usage.cached_tokens = min(predicted, usage.input_tokens - usage.cache_write_tokens) or None
            usage.output_tokens = max(usage.output_tokens, self._output_with_reasoning(attempt, has_left))
        return usage, estimated

    def _kind(self, route: Route) -> Hashable:
        """Requests of one kind reason about as much as each other."""
        request = self._request
        tenant, provider = request.caller.tenant.id, route.endpoint.provider.name
        return tenant, provider, request.asked, request.call.streamed, self._asks_for_reasoning

    def _output_with_reasoning(self, attempt: Billable, has_left: bool) -> int:
        """Zero for a model that hides nothing."""
        request, spec = self._request, self._request.snapshot.spec.holds
        hidden = self._services.hidden_reasoning.usual(self._kind(attempt.route))
        if hidden is None and (
            self._asks_for_reasoning or reasons_unasked(attempt.route.upstream(request.asked).facts)
        ):
            hidden = spec.default_output_tokens
        if not hidden:
            return 0
        visible = attempt.output_estimate()
        output = visible + hidden if visible else 0  # the reasoning comes first
        if has_left:  # otherwise the time may be that of an upstream which hung
            by_time = round((time.monotonic() - request.booked_at) * TOKENS_A_SECOND)
            output = max(output, min(by_time, spec.max_output_tokens))
        return min(output, request.output_tokens or output)

    # ---- Background responses

    def goes_on(self, route: Route, id: str) -> None:
        """The provider will finish this response whether or not anyone listens."""
        request, background = self._request, self._services.state.background
        tenant = request.caller.tenant.id
        is_native = route.stores and route.forwards(request.call.format, request.asked, "background")
        if not (is_native and ID.fullmatch(id) and background.has_room(tenant)):
            return
        _, most = self._charge(route, Usage(request.tokens, request.output_allowance), estimated=True)
        self._background = BackgroundResponse(
            id=id,
            began=self._began,
            key=most.key.key,
            model=most.key.model,
            asked=request.asked,
            endpoint=route.endpoint.id,
            account=route.account.id,
            scope=route.account.scope,
            input_tokens=request.tokens,
            output_limit=request.output_allowance,
            most_cost=most.counters.cost,
            member=most.key.member,
            user=most.key.user,
            tags=most.key.tags,
        )
        if request.call.streamed:  # at once, in case this process dies; for now the request's own hold covers it
            background.add(tenant, self._background)

    def _leave_running(self, response: BackgroundResponse, delivered: int) -> Awaitable[object]:
        """Its money stays held, by the response in place of the request."""
        request, background, hold = self._request, self._services.state.background, self.hold
        response = replace(response, output_delivered=delivered)
        if hold:
            meters = tuple(meter.name for meter in hold.meters if meter.budgets)
            response = replace(response, meters=meters, held=hold.cost + hold.excess)
        return (background.update if request.call.streamed else background.add)(request.caller.tenant.id, response)
