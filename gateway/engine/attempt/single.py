"""One try at one endpoint. Nothing reaches the client before real output does, so until then another may be tried."""

import asyncio
import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import perf_counter

from gateway.catalog.snapshot import Route
from gateway.engine.admission import Admission
from gateway.engine.attempt.deadlines import Deadlines
from gateway.engine.attempt.reply_reading import StreamFeed, read_whole, work_on_reply
from gateway.engine.context import Ending
from gateway.engine.work_queue import LARGE
from gateway.errors import GatewayError
from gateway.transport import (
    EVENT_STREAM,
    JSON,
    ClientGone,
    LocalError,
    Progress,
    ReplySink,
    UpstreamError,
    UpstreamResponse,
    local_shortage,
    sign_in_failure,
)
from providers.background_responses import read_status
from providers.credentials import CredentialError
from providers.exchange import Exchange, estimated_count
from providers.failures import Failure, FailureKind, Scope, gave_up
from providers.formats.common.converted import restream
from providers.formats.common.relay import Relay
from providers.upstreams.registry import interpret
from providers.usage import Usage, best_evidence

MAX_REPLY_BYTES = 256 << 20  # one that is not streamed: a full batch of embeddings is half of this
MAX_ERROR_BYTES = 1 << 20
MAX_RETURNED_ERROR_BYTES = 16 << 10  # of a longer one, which quotes the request, the client gets the message alone
MAX_OPENING_BYTES = 4 << 20  # events held back before real output
USAGE_WAIT_SECONDS = 5.0  # after a finish reason, for the usage and the terminal event
_ERROR_BODY_SECONDS = 5.0
_ERROR_WEIGHT = 4  # of its bytes, against a reply's: a validator lists a fault for each message
_ESTIMATE_MARGIN = 1.25  # by which the estimate of a prompt may be too high
_UPSTREAM_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_RETURNED_HEADERS = ("x-codex-turn-state", "content-disposition")


class Attempt:
    def __init__(self, admission: Admission, route: Route, exchange: Exchange, sink: ReplySink) -> None:
        self.route = route
        self.progress = Progress()
        self.started = False  # real output has come
        self.complete = False
        self.billed = False  # it failed, but only after the upstream had made a reply, and reported its usage
        self._admission, self._request, self._exchange, self._sink = admission, admission.request, exchange, sink
        self._streamed, self._is_opaque = exchange.streamed, self._request.call.surface.opaque
        self._deadlines = Deadlines(route.endpoint.provider.timeouts, sink, exchange.streamed)
        self._share = self._request.arrival.share
        self._relay: Relay | None = None
        self._feed: StreamFeed | None = None
        self._awaits_usage = False  # the client has the finish reason
        self._usage: Usage | None = None
        self._output_estimate = 0

    def used(self, input_estimate: int) -> tuple[Usage, bool]:
        """The tokens used so far, and whether that is an estimate."""
        relay = self._relay
        usage = relay.usage if relay else self._usage
        is_final = self.complete or self.billed
        if usage and is_final and usage.input_tokens and usage.output_tokens and not usage.fault:
            return usage, False
        return best_evidence(usage, is_final, input_estimate, self.output_estimate())

    def output_estimate(self) -> int:
        return self._relay.output_estimate() if self._relay else self._output_estimate

    async def run(self) -> Ending | Failure:
        result = self._silent_overflow() or await self._send()
        if isinstance(result, Ending):
            return result
        failure, call = await self._share.run_on(0, interpret, self.route.endpoint.adapter, result), self._request.call
        if len(failure.body) > MAX_RETURNED_ERROR_BYTES:
            failure = replace(failure, body=b"")
        if failure.kind is FailureKind.UNSUPPORTED and call.surface.counts_tokens:  # this server has no such route
            return Ending(estimated_count(call).body)
        return failure

    def _silent_overflow(self) -> Failure | None:
        """The refusal that a server should give, where it would answer from a part of the prompt instead."""
        request = self._request
        if not (self.route.endpoint.adapter.cuts_long_prompts and request.call.surface.writer):
            return None
        window = self.route.upstream(request.asked).facts.context_window
        if not window or request.tokens <= window * _ESTIMATE_MARGIN:
            return None
        message = f"The prompt has about {request.tokens} tokens, and the model's context window holds {window}."
        return Failure(FailureKind.OVERFLOW, "has too small a context window", 400, message=message)

    async def _send(self) -> Ending | Failure:
        exchange, route = self._exchange, self.route
        if exchange.ready:
            self.complete = True
            return Ending(exchange.ready.body)
        timeouts, signer = route.endpoint.provider.timeouts, route.endpoint.signer
        headers = {"x-request-id": self._request.arrival.id, **exchange.headers, **route.account.headers}
        keep = timeouts.idle_connection or route.endpoint.adapter.idle_connection_seconds
        response = None
        self._await_answer()
        try:
            with self._deadlines:
                if signer:
                    headers = await signer.sign(exchange.method, exchange.url, headers, exchange.body)
                response = await self._admission.transport.send(
                    exchange.method, exchange.url, headers, exchange.body or None, timeouts.connect, self.progress, keep
                )
                self._note_upstream_id(response.headers)
                return await self._receive(response)
        except LocalError as error:
            raise _overloaded(error) from None
        except UpstreamError as error:
            return self._end_if_finished() or error.failure
        except CredentialError as error:
            if shortage := local_shortage():
                raise _overloaded(shortage) from None
            return sign_in_failure(error)
        except TimeoutError:
            if self._sink.blocked:
                raise ClientGone from None
            if ending := self._end_if_finished():
                return ending
            expired = self._deadlines.expired
            return Failure(FailureKind.TIMEOUT, f"ran into the {expired} timeout of {getattr(timeouts, expired):g} s")
        except (ClientGone, asyncio.CancelledError) as error:
            is_shutdown = isinstance(error, asyncio.CancelledError) and self._sink.connected
            if self._feed and self._relay and self.started and not is_shutdown:
                await self._read_on(self._feed, self._relay)
            raise
        finally:
            if response is not None:
                response.close(linger=self.complete)

    async def _read_on(self, feed: StreamFeed, relay: Relay) -> None:
        """A client that leaves with what may be the whole answer is charged its real usage, if that comes next."""
        with contextlib.suppress(UpstreamError, TimeoutError):
            async with asyncio.timeout(USAGE_WAIT_SECONDS):
                while feed.is_busy or (not (relay.done or relay.failure) and (feed.unfed or relay.may_be_whole())):
                    await feed.next()
        if relay.finished and not (relay.done or relay.failure or feed.is_busy):
            relay.finish()
        self.complete = relay.done and not relay.failure

    def _await_answer(self) -> None:
        self._admission.awaits_answer()

    def _end_if_finished(self) -> Ending | None:
        """A reply that has its finish reason is whole, whatever then becomes of its stream."""
        relay = self._relay
        if not (relay and self._awaits_usage) or relay.failure:
            return None
        output = relay.finish()
        if not relay.done:
            return None
        if relay.state_ids:
            self._note_ownership(relay.state_ids)
        self.complete = True
        return Ending(output, EVENT_STREAM)

    def _await_usage(self, relay: Relay) -> None:
        """Some servers go on after a finish reason, so the wait begins again with any further output."""
        self._awaits_usage = True
        self._limit_stall(relay, USAGE_WAIT_SECONDS)

    def _limit_stall(self, relay: Relay, seconds: float) -> None:
        relay.on_output = self._deadlines.saw_output
        self._deadlines.limit_stall(seconds)

    def _note_upstream_id(self, headers: Mapping[str, str]) -> None:
        """What the provider's support will ask for."""
        given = headers.get("x-request-id") or headers.get("request-id")
        if given and given != self._request.arrival.id and _UPSTREAM_ID.fullmatch(given):
            self._request.upstream_id = given

    async def _receive(self, response: UpstreamResponse) -> Ending | Failure:
        if not 200 <= response.status < 300:
            return await self._read_error(response)
        content_type = response.headers.get("content-type", JSON)
        is_json, is_events = "json" in content_type and "ndjson" not in content_type, EVENT_STREAM in content_type
        if (is_events and self._is_opaque) or (self._streamed and not is_json and not self._is_opaque):
            return await self._stream(response, self._exchange.relay(), content_type if is_events else EVENT_STREAM)
        if self._is_opaque and not is_json:
            return await self._stream(response, _Bytes(), content_type)
        share, deadlines = self._share, self._deadlines
        if len(body := await read_whole(response, MAX_REPLY_BYTES, share, deadlines)) > MAX_REPLY_BYTES:
            return gave_up(f"sent a reply of over {MAX_REPLY_BYTES >> 20} MiB")
        reply = await work_on_reply(share, deadlines, len(body), self._exchange.read, body)
        if self._streamed and not (self._is_opaque or reply.failure):
            call = self._request.call
            reply = await work_on_reply(
                share, deadlines, len(body), restream, call.surface.restream, call.outline, reply
            )
            content_type = EVENT_STREAM
        else:
            content_type = self._exchange.content_type or (content_type if is_json else JSON)
        status = None
        if self._admission.bill.in_background:
            status = await work_on_reply(share, deadlines, len(body), read_status, body)
        self._usage, self._output_estimate = reply.usage, reply.output_estimate
        if reply.failure:
            self.billed = _has_output(reply.usage) and not reply.failure.status
            return reply.failure
        self.started = self.complete = True
        if status and not status.has_ended:
            self._admission.bill.goes_on(self.route, status.id)
        self._output_begins(response.headers)
        if reply.state_ids:
            self._note_ownership(reply.state_ids)
        return Ending(reply.body, content_type)

    async def _read_error(self, response: UpstreamResponse) -> Failure:
        try:
            async with asyncio.timeout(_ERROR_BODY_SECONDS):
                body = await read_whole(response, MAX_ERROR_BYTES, self._share, self._deadlines)
        except (UpstreamError, TimeoutError):
            body = b""  # the status says enough
        size, classify = len(body) * _ERROR_WEIGHT, self.route.endpoint.adapter.classify
        return await work_on_reply(
            self._share, self._deadlines, size, classify, response.status, body[:MAX_ERROR_BYTES], response.headers
        )

    def _output_begins(self, headers: Mapping[str, str]) -> None:
        """Real output has come, and is about to reach the client."""
        for name in _RETURNED_HEADERS:
            if (value := headers.get(name)) and value.isascii() and value.isprintable():
                self._sink.headers[name] = value
        if not self.complete:
            self._admission.prefill_done()
            self._request.ttft = perf_counter() - self._request.arrival.started
            self._request.release_body()
        self._admission.answered(headers)

    def _note_ownership(self, ids: Sequence[str]) -> None:
        self._admission.note_ownership(ids)

    async def _stream(self, response: UpstreamResponse, relay: Relay, content_type: str) -> Ending | Failure:
        self._relay = relay
        sink, deadlines = self._sink, self._deadlines
        feed = self._feed = StreamFeed(response, relay, self._share, deadlines)
        now = asyncio.get_running_loop().time

        def pass_on(chunk: bytes) -> bytes | None:
            if (output := feed.now(chunk)) is None:
                return b""
            if relay.done or relay.failure or relay.state_ids or not sink.write_now(output):
                return output
            deadlines.heard_at = now()
            if relay.finished and not self._awaits_usage:
                self._await_usage(relay)
            return None

        opening = bytearray()
        while True:
            output = await response.flow(pass_on) if self.started and not (feed.unfed or relay.held > LARGE) else b""
            if not self.started or not (output or relay.done or relay.failure or relay.state_ids):
                output = await feed.next()
            if not self.started:
                if failure := relay.failure:
                    # A stream's opening may count a first token, so here only a model that gave up has been billed.
                    self.billed = _has_output(relay.usage) and not failure.status and failure.scope is Scope.REQUEST
                    return failure
                if not (relay.started or relay.finished or relay.done):
                    opening += output
                    if len(opening) > MAX_OPENING_BYTES:
                        return gave_up("sent too much without any output")
                    continue
                self.started, self._exchange.body = True, b""  # no failover from here on, so no need of the body
                self._output_begins(response.headers)
                if stall := self.route.endpoint.provider.timeouts.stall:
                    self._limit_stall(relay, stall)
                if self._admission.bill.in_background:
                    self._admission.bill.goes_on(self.route, relay.position()[0])
                elif not self._streamed:
                    self._admission.bill.quote(self)
                await sink.begin(content_type, relay)
                if len(output) <= LARGE:
                    output = bytes(opening) + output
                elif opening:  # to join them would copy it all
                    await sink.write(bytes(opening))
                opening.clear()
            if relay.state_ids:
                self._note_ownership(relay.state_ids)
                relay.state_ids = []
            if relay.done and not relay.failure:
                self.complete = True
                return Ending(output, content_type)
            deadlines.heard_at = now()
            if output:
                await sink.write(output)
            if relay.failure:
                return relay.failure
            if relay.finished and not self._awaits_usage:
                self._await_usage(relay)


def _has_output(usage: Usage | None) -> bool:
    return usage is not None and usage.output_tokens > 0


def _overloaded(error: LocalError) -> GatewayError:
    return GatewayError("overloaded", f"This replica {error.cause}. Try again.", retry_after=1)


class _Bytes(Relay):
    """A reply that is neither JSON nor events, such as speech."""

    def feed(self, chunk: bytes) -> bytes:
        self.started = True
        if self.on_output:
            self.on_output()
        return chunk

    def finish(self) -> bytes:
        self.done = True
        return b""

    def output_estimate(self) -> int:
        return 0
