"""`/responses/compact` and `compaction_trigger` for models that have neither, and their items on any model."""

import secrets
import time

import orjson

from gateway.catalog.snapshot import Route
from gateway.engine.context import Ending, ProxiedRequest
from gateway.engine.pipeline import Proceed
from gateway.errors import GatewayError, bad_request
from gateway.transport import EVENT_STREAM, ReplySink
from providers.client_request import ClientRequest
from providers.failures import OVERFLOW_CODE
from providers.formats.common import fields, piecewise
from providers.formats.common.ir import InvalidRequest, Json
from providers.formats.common.reasoning_tokens import MARK
from providers.formats.common.reply_events import MAX_ECHOED_BYTES
from providers.formats.common.surface import Surface
from providers.formats.common.typed_relay import document
from providers.formats.responses import compaction, items, resource
from providers.formats.responses.restream import restream
from providers.formats.responses.surface import COMPACT, CREATE, RESPONSES


class Compaction:
    """It comes after StoredResponses, so that it sees the whole history."""

    def applies_to(self, request: ProxiedRequest) -> bool:
        call = request.call
        if call.surface.format is not RESPONSES or call.surface.routed_by != "model":
            return False
        # A compaction item is among the references, and so is a stored history, which may hold one.
        return call.surface is COMPACT or bool(call.findings().refs) or _is_triggered(call)

    async def intercept(self, request: ProxiedRequest, sink: ReplySink, proceed: Proceed) -> Ending:
        call, share = request.call, request.arrival.share
        if not (call.surface is COMPACT or _is_triggered(call) or call.is_whole or call.has_token_mark()):
            return await proceed(request, sink)
        given = items.of_input(await request.whole_body())
        try:
            history = await share.run(compaction.expanded, given)
        except InvalidRequest as invalid:
            raise bad_request(invalid.message, invalid.field) from None
        is_asked = call.surface is COMPACT or _is_triggered(call)
        if is_asked and not all(_compacts(route, request.asked) for route in request.model.routes):
            return await _summarise(request, given, history, sink, proceed)
        if history is given:
            return await proceed(request, sink)
        return await _proceed_as(request, call.surface, call.body | {"input": history}, sink, proceed)


def _is_triggered(call: ClientRequest) -> bool:
    given = call.outline.get("input")
    return call.surface is CREATE and type(given) is list and compaction.is_triggered(given)


def _compacts(route: Route, asked: str) -> bool:
    """Hosted services that can store responses also compact them, whatever a catalog says about using their storage."""
    adapter = route.endpoint.adapter
    is_native = route.wire(RESPONSES.name, asked) == (RESPONSES.name, 0)
    return is_native and adapter.hosted and type(adapter).stores_responses


async def _summarise(
    request: ProxiedRequest, given: list[Json], history: list[Json], sink: ReplySink, proceed: Proceed
) -> Ending:
    call, share = request.call, request.arrival.share
    if compaction.is_triggered(history):
        history = history[:-1]
    if not (history or call.findings().refs):
        raise bad_request("There is nothing to compact. Send the history in 'input'.", "input")
    try:
        ending = await _proceed_as(request, CREATE, compaction.summary_request(call.body, history), sink, proceed)
    except GatewayError as error:
        if error.code == OVERFLOW_CODE and call.streamed:  # as for any other streamed response
            await sink.begin(EVENT_STREAM, None)
        raise
    answer = document(ending.data) or {}
    if not (item := compaction.item_for(answer)):
        raise GatewayError("upstream_error", "The model wrote no summary, so nothing was compacted. Try again.")
    id, model = f"resp_{MARK}{secrets.token_hex(12)}", answer.get("model") or request.asked
    settings = {name: value for name, value in call.body.items() if name != "input"}
    settings = await share.run(fields.smallest, settings, MAX_ECHOED_BYTES, call.weight)
    response = resource.new_response(settings, id, model, int(time.time()))
    response = resource.completed(response, [item], answer.get("usage"))
    if call.surface is COMPACT:
        response = await share.run(compaction.compacted, response, given, item)
    elif call.streamed:
        return Ending(await share.run(restream, response), EVENT_STREAM)
    return Ending(await share.run(piecewise.dumps, response, orjson.dumps, call.weight))


async def _proceed_as(
    request: ProxiedRequest, surface: Surface, body: Json, sink: ReplySink, proceed: Proceed
) -> Ending:
    def rewrite() -> ProxiedRequest:
        old, streamed = request.call, surface.streams and bool(body.get("stream"))
        raw = piecewise.dumps(body, orjson.dumps, old.weight)
        call = ClientRequest(surface, surface.routes[0], raw, body, streamed, old.headers)
        call.private_fields, call.query = old.private_fields, old.query
        call.inspect()
        return request.rewritten(call)

    request.arrival.share.keeps_body = True  # the original stays in memory until the reply ends
    try:
        rewritten = await request.arrival.share.run(rewrite)
    except InvalidRequest as invalid:
        raise bad_request(invalid.message, invalid.field) from None
    rewritten.tried = request.tried  # one list, which the interceptors around this one read too
    return await proceed(rewritten, sink)
