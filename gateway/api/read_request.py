"""From a path and a body to a checked request. What is particular to a format is asked of its surface."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from gateway.affinity.checkpoints import Resumption
from gateway.affinity.session_keys import GATEWAY_FIELDS
from gateway.catalog.snapshot import Caller, Model, Snapshot
from gateway.engine.context import Arrival, ProxiedRequest
from gateway.engine.fair_share import Share
from gateway.engine.services import Services
from gateway.errors import GatewayError, bad_request
from gateway.http.server.body import parse_object
from gateway.http.server.incoming import Incoming
from gateway.scheduling.plans import plan_for
from gateway.tenancy.access import OTHER_KEY_HEADERS
from providers.client_request import ClientRequest
from providers.disaggregation import TRANSFER_FIELDS
from providers.formats.common import json_checks
from providers.formats.common.decoding import label
from providers.formats.common.ir import InvalidRequest
from providers.formats.common.multipart import Form, MalformedForm
from providers.formats.common.prompt import is_token_ids
from providers.formats.common.surface import Surface
from providers.formats.registry import KEY_PARAMETERS, find_surface

MAX_MODEL_NAME = 256
MAX_ITEMS = 50_000  # messages, tools or prompts: each costs the event loop some work
MAX_TOP_LEVEL_FIELDS = 1000

_BYTES_PER_VALUE = 64  # in memory, once parsed
_NEVER_COUNTED_BYTES = 10_000
_CHECKED_FIELDS = TRANSFER_FIELDS | {
    *("model", "models", "fallbacks", "background", "tools", "audio", "prompt", "prompt_cache_options"),
    *("previous_response_id", "conversation", "container", "thread", "cache_salt"),
}
_HEAD_SEARCHED = 4 << 10  # bytes
# What comes before a key, what ends it, and the header that it stands for.
_KEY_PLACES = [
    *((f"\n{header}:", "\r", header) for header in ("authorization", *OTHER_KEY_HEADERS)),
    *((f"{mark}{name}=", " ", header) for name, header in KEY_PARAMETERS.items() for mark in "?&"),
]
_AZURE_PATH = re.compile(r"openai/deployments/(.+?)/((?:chat/|audio/|images/)?[^/]+)")


def split_path(path: str) -> tuple[str, str | None]:
    """The route without its version, and the model if an Azure-style path names one."""
    path = path.strip("/")
    if path.startswith("openai/"):
        if found := _AZURE_PATH.fullmatch(path):
            return found[2], found[1]
        path = path.removeprefix("openai/")
    return path.removeprefix("v1/").lstrip("/"), None


def headers_with_keys(request: Incoming) -> Mapping[str, str]:
    """For telling who is calling, and nothing else: a key in the query is in the header that it stands for."""
    if not request.rel_url.raw_query_string:
        return request.headers
    headers = request.headers.copy()
    for parameter, header in KEY_PARAMETERS.items():
        if key := request.query.get(parameter):
            headers.setdefault(header, key)
    return headers


def keys_in_head(data: bytes) -> dict[str, str]:
    """A quick guess at `headers_with_keys`, from the first bytes of a request. Nothing may be granted on it."""
    end = data.find(b"\r\n\r\n", 0, _HEAD_SEARCHED)
    head = data[: _HEAD_SEARCHED if end < 0 else end].decode("latin-1")
    lowered, headers = head.lower(), dict[str, str]()
    for before, after, header in _KEY_PLACES:  # a regular expression could be made to take 50 times as long
        if (start := lowered.find(before)) >= 0:
            value = head[start + len(before) :].partition(after)[0]
            headers.setdefault(header, value.partition("&")[0] if after == " " else value.strip())
    return headers


def query_of(request: Incoming) -> str:
    """Without any key, so that nothing further on can log it or pass it on."""
    url = request.rel_url
    return url.raw_query_string and url.without_query_params(*KEY_PARAMETERS).raw_query_string


def surface_of(method: str, route: str) -> Surface:
    if surface := find_surface(method, route):
        return surface
    if (surface := find_surface("POST", route)) and route in surface.routes and not surface.opaque:
        raise GatewayError("not_found", f"/v1/{route} takes only POST.")
    raise no_such_route()


def no_such_route() -> GatewayError:
    return GatewayError(
        "not_found",
        "This gateway has no such route. Its base URL ends in /v1 for OpenAI's SDKs, and not for Anthropic's.",
    )


async def read_in_share(
    share: Share,
    surface: Surface,
    route: str,
    raw: bytes,
    request: Incoming,
    path_model: str | None = None,
    resumption: Resumption | None = None,
) -> tuple[ClientRequest, str]:
    """The request, and the model that it asks for, if any. `proxied` comes next, once cheaper checks have passed.

    From here on, a body of many small values also counts in `share` as what they are parsed into.
    """
    is_json = surface.routed_by != "account" and not _is_form(surface, request)
    is_counted = is_json and len(raw) > json_checks.ALWAYS_FITS
    if is_counted:
        await share.hold_values(await share.run(_size_of_values, raw), may_wait=True)
    parsed = await share.run(_parse, surface, route, raw, request, path_model, resumption)
    # Counting takes as long as parsing, so a body that is within the caps by its length is counted only if it is dense.
    if is_json and not is_counted and len(raw) > _NEVER_COUNTED_BYTES and json_checks.looks_dense(raw):
        await share.hold_values(await share.run(_size_of_values, raw), may_wait=False)
    return parsed


async def proxied(
    services: Services,
    arrival: Arrival,
    call: ClientRequest,
    asked: str,
    model: Model,
    caller: Caller,
    identify: Callable[[], Caller],
    snapshot: Snapshot,
    resumption: Resumption | None = None,
) -> ProxiedRequest:
    """Walk the prompt, in the request's share, and make what the engine takes."""
    plan = plan_for(model, snapshot.spec.routing)  # its first use makes the plugins, which are promised the event loop
    if plan.has_plugins and not call.is_whole:
        await arrival.share.run(call.parse_whole)
    known = asked, model, caller, identify, snapshot, services.facts, services.replica
    return await arrival.share.run(ProxiedRequest.of, arrival, call, *known, resumption)


def _size_of_values(raw: bytes) -> int:
    """What parsing takes beyond an allowance, within which the commas of most prose and code also stay."""
    allowance = 2 * len(raw) // _BYTES_PER_VALUE
    try:
        values = json_checks.count_values([raw], exact_above=allowance)
    except InvalidRequest as invalid:
        raise bad_request(invalid.message) from None
    return _BYTES_PER_VALUE * max(0, values - allowance)


def _is_form(surface: Surface, request: Incoming) -> bool:
    return surface.takes_forms and request.headers.get("content-type", "").lower().startswith("multipart/form-data")


def _parse(
    surface: Surface,
    route: str,
    raw: bytes,
    request: Incoming,
    path_model: str | None,
    resumption: Resumption | None,
) -> tuple[ClientRequest, str]:
    try:
        if surface.routed_by == "model":
            return _parse_with_model(surface, route, raw, request, path_model, resumption)
        return _inspected(_parse_without_model(surface, route, raw, request)), ""
    except MalformedForm as error:
        raise bad_request(f"The multipart body is malformed: {error}.") from None
    except InvalidRequest as invalid:
        raise bad_request(invalid.message, invalid.field) from None


def _parse_without_model(surface: Surface, route: str, raw: bytes, request: Incoming) -> ClientRequest:
    method, query = request.method, query_of(request)
    if surface.routed_by == "account":
        return ClientRequest(surface, route, raw, {}, False, request.headers, method=method, query=query)
    raw, body = _parse_json(raw) if raw and not raw.isspace() else (b"", {})
    _check_top_level(body)
    streamed = surface.is_streamed(method, route, query, body)
    return ClientRequest(surface, route, raw, body, streamed, request.headers, method=method, query=query)


def _parse_with_model(
    surface: Surface,
    route: str,
    raw: bytes,
    request: Incoming,
    path_model: str | None,
    resumption: Resumption | None,
) -> tuple[ClientRequest, str]:
    headers, query = request.headers, query_of(request)
    outline = resumption.parse() if resumption else None
    if form := Form(raw, headers["content-type"]) if _is_form(surface, request) else None:
        body, streamed = form.text, str(form.text.get("stream")).lower() == "true"
    else:
        raw, body = (raw, outline) if outline else _parse_json(raw)
        streamed = surface.is_streamed("POST", route, query, body)
    model = _checked_model(path_model or surface.model(route, body))
    _check_top_level(body)
    surface.check_fields(body)
    private = () if GATEWAY_FIELDS.isdisjoint(body) else tuple(GATEWAY_FIELDS.intersection(body))
    return ClientRequest(
        surface, route, raw, body, streamed, headers, private, form, query=query, is_whole=not outline
    ), model


def _parse_json(raw: bytes) -> tuple[bytes, dict[str, Any]]:
    raw, body = parse_object(raw)
    json_checks.check_unambiguous(raw, body)
    return raw, body


def _checked_model(model: str | None) -> str:
    if not (model and model.strip()):
        raise bad_request("The request must name a model, in 'model'.", "model")
    if len(model) > MAX_MODEL_NAME or not model.isprintable():
        raise bad_request(f"'model' must be at most {MAX_MODEL_NAME} printable characters.", "model")
    return model


def _check_top_level(body: dict[str, Any]) -> None:
    if len(body) > MAX_TOP_LEVEL_FIELDS:
        raise bad_request(f"The body may have at most {MAX_TOP_LEVEL_FIELDS} fields at its top level.")
    for name, value in body.items():
        # Go's JSON parser ignores case, so such an upstream could act on a field that was never checked.
        if (folded := name.casefold()) != name and (folded in body or folded in _CHECKED_FIELDS):
            raise bad_request(f"The body has a second spelling of '{label(folded)}'.", label(folded))
        if type(value) is list and len(value) > MAX_ITEMS and not is_token_ids(value):
            raise bad_request(f"An array at the top of the body may have at most {MAX_ITEMS} items.")


def _inspected(call: ClientRequest) -> ClientRequest:
    try:
        call.inspect()
    except InvalidRequest as invalid:
        raise bad_request(invalid.message, invalid.field) from None
    except RecursionError:
        raise bad_request("The body is nested too deeply.") from None
    return call
