"""What a WebSocket's frames hold, both ways. Nothing here touches the socket."""

import secrets
import time
from collections.abc import Iterable, Mapping

import orjson

from gateway.errors import GatewayError
from gateway.responses.socket_memory import Remembered
from providers.client_request import ClientRequest
from providers.formats.common import fields, json_parsing, piecewise, sse
from providers.formats.common.ir import Json
from providers.formats.common.reasoning_tokens import MARK
from providers.formats.common.relay import Relay
from providers.formats.common.reply_events import MAX_ECHOED_BYTES
from providers.formats.responses import items, resource
from providers.formats.responses.restream import restream
from providers.formats.responses.surface import CREATE
from providers.usage import Usage

SURFACE = CREATE  # each turn is a request on it


def post_body(given: ClientRequest, envelope: Iterable[str], remembered: Remembered | None) -> bytes:
    """Without the frame's `envelope` fields, and with the history that the socket remembers."""
    remove = list(envelope)
    put: Json = {"stream": True}
    if remembered:
        remove.append("previous_response_id")
        # Items that are not objects stay in, to be refused.
        added = given.body["input"] if type(given.body.get("input")) is list else items.of_input(given.body)
        put["input"] = json_parsing.loads(remembered.items) + added
        if remembered.previous_id:
            put["previous_response_id"] = remembered.previous_id
    return fields.edit(given.raw, remove, put)


def to_remember(body: Json, ending: bytes, size: int) -> Remembered | None:
    """`ending` is the end of the stream that answered `body`, and together they have about `size` bytes.

    None unless the response ran to its end.
    """
    if not (response := items.finished_response(ending, streamed=True)):
        return None
    history = items.of_input(body) + items.for_replay(items.of_input(response, "output"))
    return Remembered(response["id"], piecewise.dumps(history, orjson.dumps, size), body.get("previous_response_id"))


def warm_up(call: ClientRequest, model: str) -> bytes:
    """The stream for `generate: false`, which asks only for a response that a later turn can continue."""
    settings = fields.smallest(call.body | {"input": None}, MAX_ECHOED_BYTES, call.weight)
    response = resource.new_response(settings, f"resp_{MARK}{secrets.token_hex(12)}", model, int(time.time()))
    return restream(resource.completed(response, [], resource.usage_fields(Usage())))


def of_stream(data: bytes, previous_id: str | None) -> list[bytes]:
    """The events in a piece of a stream. `previous_id` is the client's, which the upstream may not have been told."""
    if previous_id:
        data = items.with_fields(data, {"previous_response_id": previous_id}, streamed=True)
    return [event.data for event in sse.events(data)]


def failure(error: GatewayError, relay: Relay | None) -> bytes:
    """Of a stream that has begun."""
    return sse.events(SURFACE.error_event(error.status, error.code, error.message, error.param, relay))[-1].data


def refusal(error: GatewayError, reply_headers: Mapping[str, str], previous_id: str | None) -> bytes:
    if previous_id and error.param == "previous_response_id" and error.code in ("bad_request", "not_found"):
        # OpenAI's code for it, on which a client sends its whole history.
        message = "'previous_response_id' is not remembered or stored. Send the whole history in 'input' instead."
        error = GatewayError("previous_response_not_found", message, param=error.param)
    headers = {**reply_headers, **error.headers}  # OpenAI's SDK has them in the error, and Codex beside it
    details = {"code": None, "param": None} | orjson.loads(error.body(SURFACE))["error"] | {"headers": headers}
    if type(details["code"]) is not str:
        details["code"] = error.code
    return orjson.dumps({"type": "error", "status": error.status, "error": details, "headers": headers})
