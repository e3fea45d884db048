"""Runs a tenant's and a model's guards on a request, and shows them its reply."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

from gateway import background, plugins
from gateway.catalog import schema
from gateway.catalog.problems import CatalogError
from gateway.engine.context import ABANDONED, Ending, ProxiedRequest
from gateway.engine.pipeline import Proceed
from gateway.engine.placement import modelless
from gateway.engine.services import Services
from gateway.engine.sinks import CopyingSink, ReplyCopies
from gateway.errors import GatewayError
from gateway.guards import registry, secret_scan
from gateway.guards.contract import Guard, Subject
from gateway.scheduling import views
from gateway.scheduling.plugin_faults import BadAnswer
from gateway.transport import ClientGone, ReplySink
from providers.client_request import ClientRequest
from providers.formats.common import converted, json_parsing
from providers.formats.common.ir import InvalidRequest
from providers.formats.common.multipart import Form, MalformedForm
from providers.formats.common.reply_events import loads
from providers.formats.common.surface import Surface

HEADER = "x-warmgate-guards"
MAX_MESSAGE = 500  # characters of a guard's reason
# Of the replies that guards have yet to take. One tenant may have a half of each.
MAX_PENDING, MAX_PENDING_BYTES = 4096, 256 << 20
_RETRY_SECONDS = (1.0, 5.0)
_CLOSING_SECONDS = 10.0
_LEAST_BYTES = MAX_PENDING_BYTES // MAX_PENDING  # that a pending reply counts as

log = logging.getLogger(__name__)


def guards_of(request: ProxiedRequest) -> Sequence[schema.Guard]:
    """The tenant's, then the model's. What names no model meets those of every model that could come to read it."""
    own = request.caller.tenant.spec.guards
    if request.call.surface.routed_by == "model":
        models = [request.model]
    else:
        models = modelless.models_behind(request.snapshot, request.caller, request.model)
    guards = list(own)
    for model in models:
        guards += [guard for guard in model.spec.guards if guard not in guards]
    return guards


class Guards:
    """An Interceptor. It is inside stored responses and compaction, so guards see the history as an upstream would."""

    def __init__(self, services: Services, copies: ReplyCopies) -> None:
        self.results: Counter[tuple[str, str]] = Counter()  # by the guard's type, and what came of it
        self._services, self._copies = services, copies
        self._pending: set[asyncio.Task[None]] = set()
        self._pending_bytes: Counter[str] = Counter()  # by tenant

    def applies_to(self, request: ProxiedRequest) -> bool:
        return bool(guards_of(request))

    async def intercept(self, request: ProxiedRequest, sink: ReplySink, proceed: Proceed) -> Ending:
        call = request.call
        if call.verbatim and modelless.starts_work(call.method, call.route):
            message = "This route runs models where guards cannot see it, so a tenant with guards cannot use it."
            raise GatewayError("forbidden", message)
        watchers: list[tuple[schema.Guard, Guard]] = []
        subject, status = self._subject(request), 200
        with CopyingSink(sink, self._copies) as copy:
            try:
                for spec in guards_of(request):
                    guard, rewritten = await self._check(spec, request, subject, sink.headers)
                    if rewritten:
                        request, subject = rewritten, self._subject(rewritten)
                    if guard and guard.sees_replies:
                        watchers.append((spec, guard))
                if not watchers:
                    if request.call is not call:
                        request.arrival.share.free(call.release())  # a stream may last an hour
                    del subject
                    return await proceed(request, sink)
                request.arrival.share.keeps_body = True
                copy.add(ending := await proceed(request, copy))
                return ending
            except BaseException as error:
                status = _status_of(error)
                raise
            finally:
                if watchers:
                    reply = plugins.Reply(
                        status=status, content_type=copy.content_type, body=copy.data, truncated=copy.is_truncated
                    )
                    self._show_later(watchers, subject, call.surface, reply)

    async def close(self) -> None:
        """Give the guards a little time to take the last replies."""
        if self._pending:
            _, late = await asyncio.wait(self._pending, timeout=_CLOSING_SECONDS)
            for task in late:
                task.cancel()
            if late:
                log.warning("Guards were not shown the last %d replies", len(late))

    def _subject(self, request: ProxiedRequest) -> Subject:
        call = request.call
        view = replace(views.of_request(request, with_body=False), raw=call.raw)
        is_parsed = not (call.verbatim or call.form)
        run, transport = request.arrival.share.run_on, self._services.transport
        return Subject(view, call.headers.get("content-type", ""), is_parsed, run, transport)

    async def _check(
        self, spec: schema.Guard, request: ProxiedRequest, subject: Subject, headers: dict[str, str]
    ) -> tuple[Guard | None, ProxiedRequest | None]:
        """The guard, unless it cannot be made; and the request as it has rewritten it, if it has."""
        guard, rewritten, result = None, None, "allowed"
        try:
            guard = _made(spec)
            raw = await guard.check(subject, spec.timeout)
            if raw is not None and raw != subject.view.raw:
                share = request.arrival.share
                share.hold(len(raw))
                rewritten, result = await share.run(_rewritten, request, raw), "rewritten"
        except plugins.Blocked as blocked:
            self.results[spec.type, "refused"] += 1
            raise _refusal(spec, str(blocked)) from None
        except GatewayError:  # this replica has no room
            raise
        except Exception as error:
            result = "failed"
            self._report(spec, subject, error)
        self.results[spec.type, result] += 1
        if result != "allowed":
            headers[HEADER] = ", ".join(filter(None, (headers.get(HEADER), f"{quote(spec.type)}={result}")))
        if result == "failed" and not spec.fail_open:
            message = f"The guard '{spec.type}' could not check this request, so it was not sent. Try again."
            raise GatewayError("guard_unavailable", message, retry_after=1)
        return guard, rewritten

    def _report(self, spec: schema.Guard, subject: Subject, error: Exception) -> None:
        if isinstance(error, TimeoutError):
            error = BadAnswer(f"took longer than {spec.timeout:g} s")
        self._services.replica.faults.report(spec.type, subject.view.id, error)

    # ---- Replies, off the request's path

    def _show_later(
        self, watchers: list[tuple[schema.Guard, Guard]], subject: Subject, surface: Surface, reply: plugins.Reply
    ) -> None:
        tenant, size = subject.view.fairness_id, max(_LEAST_BYTES, len(subject.view.raw) + len(reply.body))
        held = self._pending_bytes
        if 2 * held[tenant] >= MAX_PENDING_BYTES or held.total() + size > MAX_PENDING_BYTES:
            for spec, _ in watchers:
                self.results[spec.type, "reply_lost"] += 1
                self._report(spec, subject, BadAnswer("has too many replies waiting, and will not see this one"))
            return

        async def show_replies() -> None:
            text = await subject.run(len(reply.body), converted.written_text, surface, reply.body)
            await asyncio.gather(*(self._show(*one, subject, replace(reply, text=text)) for one in watchers))

        def ended(task: asyncio.Task[None]) -> None:
            self._pending.discard(task)
            held[tenant] -= size
            if not held[tenant]:
                del held[tenant]

        held[tenant] += size
        self._pending.add(task := background.run_once(show_replies()))
        task.add_done_callback(ended)

    async def _show(self, spec: schema.Guard, guard: Guard, subject: Subject, reply: plugins.Reply) -> None:
        for pause in (0.0, *_RETRY_SECONDS):
            await asyncio.sleep(pause)
            try:
                await guard.after_reply(subject, reply, spec.timeout)
            except Exception as error:
                self._report(spec, subject, error)
            else:
                self.results[spec.type, "reply_seen"] += 1
                return
        self.results[spec.type, "reply_lost"] += 1


def _made(spec: schema.Guard) -> Guard:
    try:
        return registry.make(spec)
    except CatalogError:  # it is stored, and this replica lacks its plugin
        raise BadAnswer("cannot be set up on this replica; `warmgate admin status` says why") from None


def _rewritten(request: ProxiedRequest, raw: bytes) -> ProxiedRequest:
    old, surface = request.call, request.call.surface
    try:
        form = Form(raw, old.headers["content-type"]) if old.form else None
        body = form.text if form else {} if old.verbatim else json_parsing.loads(raw, loads)
        if any(body.get(name) != old.outline.get(name) for name in ("model", "stream")):
            raise BadAnswer("changed the request's 'model' or 'stream'")
        if surface.routed_by == "model":
            surface.check_fields(body)
        call = ClientRequest(surface, old.route, raw, body, old.streamed, old.headers, old.private_fields, form)
        call.method, call.query = old.method, old.query
        call.inspect()
        rewritten = request.rewritten(call)
    except (InvalidRequest, MalformedForm, GatewayError):
        raise BadAnswer("rewrote the request into one that is not valid") from None
    rewritten.tried = request.tried  # one list, which the interceptors around this one read too
    return rewritten


def _refusal(spec: schema.Guard, reason: str) -> GatewayError:
    """A guard's reason may quote what it found."""
    text = reason[: 8 * MAX_MESSAGE].encode(errors="replace")
    reason = secret_scan.redacted(text, secret_scan.find(text)).decode()[:MAX_MESSAGE]
    return GatewayError("content_blocked", f"The guard '{spec.type}' refused this request. {reason}".strip())


def _status_of(error: BaseException) -> int:
    if isinstance(error, GatewayError):
        return error.status
    return ABANDONED if isinstance(error, ClientGone | asyncio.CancelledError) else 500
