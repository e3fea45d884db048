"""From a path and a body to a checked call. Only the fields that the gateway reads are checked."""

import re
from collections.abc import Mapping
from typing import Any

from gateway.affinity.tags import GATEWAY_FIELDS
from gateway.api.body import parse_object
from gateway.errors import GatewayError, bad_request
from gateway.tenancy.limits import OUTPUT_LIMIT_FIELDS
from providers.exchange import Call
from providers.formats.multipart import Form, MalformedForm

MAX_MODEL_NAME = 256

_FORMATS = {"chat/completions": "chat", "completions": "completions", "embeddings": "embeddings"}
_ROUTE = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}(/[a-z0-9][a-z0-9_-]{0,63}){0,3}")
# These take a `model` too, but manage an account or a server, or hand out credentials: with the operator's key,
# they would give every tenant what only the operator should have.
_NOT_INFERENCE = re.compile(
    r"(admin|agents|assistants|batches|chatkit|containers|conversations|evals|files|fine[_-]tun\w+|keys|models"
    r"|organization|realtime|router|skills|threads|uploads|vector_stores|videos|v\d+|\w*lora\w*|chat/completions/"
    r"|responses|messages|audio/voice\w*)(\b|$)"
)
_AZURE_PATH = re.compile(r"openai/deployments/(.+?)/((?:chat/|audio/|images/)?[^/]+)")
_TYPE_NAMES = {bool: "true or false", dict: "an object", list: "an array", str: "a string", int: "a whole number"}


def split_path(path: str) -> tuple[str, str | None]:
    """The route without its version, and the model if an Azure-style path names one."""
    path = path.strip("/")
    if path.startswith("openai/"):
        if found := _AZURE_PATH.fullmatch(path):
            return found[2], found[1]
        path = path.removeprefix("openai/")
    return path.removeprefix("v1/").lstrip("/"), None


def format_of(route: str) -> str:
    if known := _FORMATS.get(route):
        return known
    if not _ROUTE.fullmatch(route) or _NOT_INFERENCE.match(route):
        raise no_such_route()
    return "other"


def no_such_route() -> GatewayError:
    return GatewayError("not_found", "This gateway has no such route. Its base URL for OpenAI's SDKs ends in /v1.")


def read_call(
    kind: str, route: str, raw: bytes, headers: Mapping[str, str], path_model: str | None
) -> tuple[Call, str]:
    """The call, and the model that it asks for."""
    form = None
    if kind == "other" and (content_type := headers.get("content-type", "")).lower().startswith("multipart/form-data"):
        try:
            form = Form(raw, content_type)
        except MalformedForm as error:
            raise bad_request(f"The multipart body is malformed: {error}.") from None
        body, streamed = form.text, str(form.text.get("stream")).lower() == "true"
    else:
        raw, body = parse_object(raw)
        streamed = bool(_typed(body, "stream", bool)) and kind != "embeddings"
    model = path_model or _typed(body, "model", str)
    if not (model and model.strip()):
        raise bad_request("The request must name a model, in 'model'.", "model")
    if len(model) > MAX_MODEL_NAME or not model.isprintable():
        raise bad_request(f"'model' must be at most {MAX_MODEL_NAME} printable characters.", "model")
    if kind != "other":
        _check(kind, body)
    private = () if GATEWAY_FIELDS.isdisjoint(body) else tuple(GATEWAY_FIELDS.intersection(body))
    return Call(kind, route, raw, body, streamed, headers, private, form), model


def _typed(holder: dict[str, Any], name: str, *types: type, within: str = "") -> Any:
    value = holder.get(name)
    if value is not None and type(value) not in types:
        raise bad_request(f"'{within}{name}' must be {' or '.join(_TYPE_NAMES[t] for t in types)}.", within + name)
    return value


def _required(body: dict[str, Any], name: str, *types: type) -> Any:
    if (value := _typed(body, name, *types)) is None:
        raise bad_request(f"'{name}' is required.", name)
    return value


def _check(kind: str, body: dict[str, Any]) -> None:
    if kind == "embeddings":
        if "messages" not in body:  # vLLM embeds conversations too
            _required(body, "input", str, list)
        return
    if options := _typed(body, "stream_options", dict):
        _typed(options, "include_usage", bool, within="stream_options.")
    for name in ("n", *OUTPUT_LIMIT_FIELDS):
        if not (type(value := body.get(name)) is float and value.is_integer()):
            _typed(body, name, int)
    if kind == "completions":
        _required(body, "prompt", str, list)
        return
    _typed(body, "tools", list)
    if not (messages := _required(body, "messages", list)):
        raise bad_request("'messages' must hold at least one message.", "messages")
    for index, message in enumerate(messages):
        if type(message) is not dict:
            raise bad_request(f"'messages[{index}]' must be an object.", f"messages[{index}]")
        if type(message.get("role")) is not str:
            raise bad_request(f"'messages[{index}].role' must be a string.", f"messages[{index}].role")
        if type(message.get("content")) is not str:
            _typed(message, "content", str, list, within=f"messages[{index}].")
