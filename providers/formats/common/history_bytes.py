"""Where a request's array of messages lies in its bytes, and how to read the body around a part of it.

Nothing here trusts a search, since any bytes may also stand in a string or deeper in the body. A place counts only if
the JSON on its side of the body is whole once it has been closed or opened there.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
import orjson
from msgspec import Raw, Struct

from providers.formats.common import json_checks, json_parsing
from providers.formats.common.ir import InvalidRequest, Json

_SEPARATOR = re.compile(rb"[\s,]*")
# An object's values stay undecoded, so that order, escapes and integers of any size survive.
raw_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class Span(Struct, frozen=True):
    """The first messages of the array `field`: from just after its bracket to the start of a later message."""

    field: str
    start: int
    end: int


def guess_start(raw: bytes, field: str) -> int | None:
    found = _opening(field).search(raw)
    return found.end() if found else None


def is_start(raw: bytes, field: str, start: int) -> bool:
    """`raw` is a checked body."""
    try:
        return list(raw_fields(_before(raw, start)))[-1] == field
    except msgspec.DecodeError:
        return False


def parse_around(raw: bytes, span: Span) -> Json | None:
    """The body without the span's messages, which are known to be sound. None unless the rest is sound too."""
    try:
        before, after = _checked(_before(raw, span.start)), _checked(_after(raw, span.field, span.end))
    except (orjson.JSONDecodeError, InvalidRequest):
        return None
    if type(before) is not dict or list(before)[-1] != span.field or not after[span.field]:
        return None
    body: Json = before | after
    return body if len(body) == len(before) + len(after) - 1 else None


def split_around(raw: bytes, span: Span) -> dict[str, Raw]:
    """The top-level fields of a checked body, undecoded. The span is neither read nor copied."""
    fields = raw_fields(_before(raw, span.start)) | raw_fields(_after(raw, span.field, span.end))
    array_end = span.end + len(fields[span.field]) - 1
    fields[span.field] = Raw(memoryview(raw)[span.start - 1 : array_end])
    return fields


def extended(raw: bytes, body: Json, span: Span, count: int, goal: int) -> Span:
    """From a span of `count` messages, that of `goal`. `body` is `raw` parsed, at least from the span's end on."""
    names = list(body)
    rest = {name: body[name] for name in names[names.index(span.field) :]} | {span.field: body[span.field][goal:]}
    # Most clients write JSON just as orjson does, and then the rest of the body need not be searched for.
    written = orjson.dumps(rest).partition(b"[")[2]
    if raw.endswith(written):
        return Span(span.field, span.start, len(raw) - len(written))
    end = _skip_separator(raw, span.end)
    for message in _raw_messages(span.field)(_after(raw, span.field, span.end)).entries[: goal - count]:
        end = _skip_separator(raw, end + len(message))
    return Span(span.field, span.start, end)


def _before(raw: bytes, start: int) -> bytes:
    return raw[:start] + b"]}"


def _after(raw: bytes, field: str, end: int) -> bytes:
    return b"".join((b'{"%b":[' % field.encode(), memoryview(raw)[end:]))


def _checked(text: bytes) -> Any:
    document = json_parsing.loads(text)
    json_checks.check_unambiguous(text, document)
    return document


def _skip_separator(raw: bytes, place: int) -> int:
    found = _SEPARATOR.match(raw, place)
    return found.end() if found else place


@cache
def _opening(field: str) -> re.Pattern[bytes]:
    return re.compile(rb'"%b"\s{0,8}:\s{0,8}\[' % field.encode())


@cache
def _raw_messages(field: str) -> Callable[[bytes], Any]:
    holder = msgspec.defstruct("Holder", [("entries", list[Raw])], rename={"entries": field})
    return msgspec.json.Decoder(holder).decode
