"""Responses' items as something to keep: what a request refers to, and how kept items are replayed and listed."""

import re
import secrets
from collections.abc import Mapping, Sequence

import msgspec
import orjson

from providers.formats.common import piecewise, sse
from providers.formats.common.history_bytes import raw_fields
from providers.formats.common.ir import InvalidRequest, Json
from providers.formats.common.reasoning_tokens import MARK
from providers.formats.common.typed_relay import child, dicts, document
from providers.formats.responses.request import item_type

MAX_PAGE, DEFAULT_PAGE = 100, 20
_ID_PREFIXES = {"message": "msg", "function_call": "fc", "function_call_output": "fco", "reasoning": "rs"}
_GIVEN_ID = f"_{MARK}in"  # in the ids that the gateway gives to items that came without one
_HAS_RESPONSE = re.compile(rb'"response": ?\{')  # inside a string, its quotes would be escaped
_SHORT_ITEM_ID = re.compile(rb'id": ?"(?:msg|rs|fc)_(?:resp_)?[0-9_]{1,12}(?=")')  # Ollama draws one of a million
_ID_FIELD = re.compile(rb'("(?:item_|response_)?id": ?)("[^"]{1,256}")')
_AFTER_REASONING = ("message", "function_call", "custom_tool_call")
_FINISHED = ("completed", "incomplete")


def of_input(body: Json, name: str = "input") -> list[Json]:
    """A checked request's items."""
    given = body.get(name)
    return [{"role": "user", "content": given}] if type(given) is str else dicts(given)


def reference(item: Json) -> str | None:
    """The id of the stored item that this one stands for."""
    id = item.get("id")
    return id if type(id) is str and item_type(item) == "item_reference" else None


def conversation_id(body: Json) -> str | None:
    given = body.get("conversation")
    id = given.get("id") if type(given) is dict else given
    return id if type(id) is str else None


def with_id(item: Json, suffix: str) -> Json:
    if item.get("id"):
        return item
    return item | {"id": f"{_ID_PREFIXES.get(str(item_type(item)), 'item')}{_GIVEN_ID}{suffix}"}


def for_replay(items: Sequence[Json]) -> list[Json]:
    """As a client that keeps its own history would send them."""
    replayed, lost_reasoning = [], False
    for item in items:
        if item.get("type") == "reasoning" and not (item.get("encrypted_content") or item.get("content")):
            lost_reasoning = True  # only its issuer's storage could give it a meaning
            continue
        lost_reasoning &= item.get("role") != "user"
        # OpenAI refuses the id of an item without the reasoning that led to it.
        is_orphan = lost_reasoning and item.get("type") in _AFTER_REASONING
        is_given = type(id := item.get("id")) is str and _GIVEN_ID in id
        without_id = is_given or is_orphan
        replayed.append({name: value for name, value in item.items() if name != "id"} if without_id else item)
    return replayed


def for_listing(item: Json) -> Json:
    """A request may use short forms, which a reply may not."""
    item = {"type": item_type(item), "status": "completed"} | item
    if item["type"] == "message" and type(text := item.get("content")) is str:
        is_output = item.get("role") == "assistant"
        part = {"type": "output_text", "annotations": [], "logprobs": []} if is_output else {"type": "input_text"}
        item["content"] = [part | {"text": text}]
    return item


def page(items: Sequence[Json], query: Mapping[str, str]) -> Json:
    """One page of items that have ids, as the list routes give it."""
    order, limit = query.get("order", "desc"), query.get("limit", str(DEFAULT_PAGE))
    if order not in ("asc", "desc"):
        raise InvalidRequest("'order' must be asc or desc.", "order")
    if not (re.fullmatch(r"[0-9]{1,3}", limit) and 1 <= int(limit) <= MAX_PAGE):
        raise InvalidRequest(f"'limit' must be from 1 to {MAX_PAGE}.", "limit")
    rest = list(items if order == "asc" else reversed(items))
    if after := query.get("after"):
        ids = [item["id"] for item in reversed(rest)]  # a client may have repeated an id
        if after not in ids:
            raise InvalidRequest("'after' is not the id of an item in this list.", "after")
        rest = rest[len(rest) - ids.index(after) :]
    return listing(rest[: int(limit)], has_more=len(rest) > int(limit))


def listing(items: Sequence[Json], *, has_more: bool = False) -> Json:
    first, last = (items[0]["id"], items[-1]["id"]) if items else (None, None)
    data = [for_listing(item) for item in items]
    return {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": has_more}


def finished_response(data: bytes, *, streamed: bool) -> Json | None:
    """The response in a whole reply, or in the last events of a stream, if it ran to its end."""
    if streamed:
        events = [document(event.data) or {} for event in sse.events(data) if _HAS_RESPONSE.search(event.data)]
        response = child(events[-1], "response") if events else {}
    else:
        response = document(data) or {}
    return response if response.get("status") in _FINISHED and type(response.get("id")) is str else None


def with_new_ids(data: bytes, *, streamed: bool) -> bytes:
    """A whole reply or stream, with ids of its own for the response and its items.

    An item that an upstream encrypted is valid only with the id that it was given.
    """
    response = finished_response(data, streamed=streamed) or {}
    output = [
        one for one in dicts(response.get("output")) if not one.get("encrypted_content") or MARK in str(one.get("id"))
    ]
    renamed = {}
    for id in (one.get("id") for one in (response, *output)):
        if type(id) is str:
            mark = MARK if MARK in id else ""
            renamed[orjson.dumps(id)] = orjson.dumps(f"{id.partition('_')[0][:8]}_{mark}{secrets.token_hex(16)}")
    return _ID_FIELD.sub(lambda found: found[1] + renamed.get(found[2], found[2]), data)


def with_fields(data: bytes, fields: Json, *, streamed: bool, unique: str = "") -> bytes:
    """A whole reply, or whole events of a stream, with these fields set on the response.

    With `unique`, ids that an upstream chose and might choose again are made from that. Other ids are left, since
    encrypted reasoning is valid only with its own.
    """

    def changed(response: Json) -> Json:
        is_renamed = unique and MARK.encode() not in bytes(response.get("id", b""))
        return response | fields | ({"id": f"resp_{MARK}{unique}"} if is_renamed else {})

    if unique:
        suffix = b"_u" + unique.encode()
        data = piecewise.replaced(data, ((found.end(), found.end(), suffix) for found in _SHORT_ITEM_ID.finditer(data)))
    if not streamed:
        return _written(changed(response), data) if (response := _one_level(data)) else data
    if not _HAS_RESPONSE.search(data):
        return data
    edited = []
    for event in sse.events(data):
        content = _one_level(event.data) if _HAS_RESPONSE.search(event.data) else {}
        if response := _one_level(content.get("response", b"")):
            one_line = _written(content | {"response": changed(response)}, data).replace(b"\n", b" ")
            edited.append(sse.encode(one_line, event.name))
        else:
            edited.append(event.raw)
    return piecewise.join_bytes(edited)


def _one_level(text: bytes | msgspec.Raw) -> Json:
    """An object's fields, unparsed: its output may have millions of values. Nothing if it is not an object."""
    try:
        return raw_fields(text)
    except (ValueError, RecursionError):
        return {}


def _written(fields: Json, source: bytes) -> bytes:
    return piecewise.dumps(fields, msgspec.json.encode, len(source))
