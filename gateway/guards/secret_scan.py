"""Finds credentials in a request's body, in linear time. Pure.

It reads the bytes as they were sent, so that no field of any format is overlooked, and so that redaction leaves all
other bytes as they were. JSON inside a string, such as a tool call's arguments, is only more deeply escaped text.
"""

import math
import re
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import re2

from gateway.guards.secret_kinds import JWT, KINDS, PRIVATE_KEY, URL_PASSWORD
from providers.formats.common import piecewise

_MIN_ENTROPY = 3.0  # bits for each character; `ghp_xxxx…` has less
_SAMPLE_BYTES = 256  # of a long secret, for its entropy
_BLOB_BYTES = 100  # what follows this much base64 is a part of an image or a signature
_PEM_BYTES = 16 << 10
_PEM_LINE_BYTES, _PEM_GAP_BYTES = 40, 200  # between lines there may be quotes, line numbers or headers
_RE2_MEMORY = 32 << 20

# Some encoders escape `/`, `+` or `=`, and any may escape a letter. A quote or a backslash is left as it is.
_NEEDLESS_ESCAPE = re.compile(rb"\\(?<!\\\\)\\*+(?:/|u00(?!22|5[cC])([2-7][0-9a-fA-F]))")
_ESCAPE_BEFORE = re.compile(rb"(?:\\[bfnrt]|\\u[0-9a-fA-F]{4}|%[0-9A-F]{2}|\[[0-9;]{0,8}m)\Z")
_BLOB = re.compile(rb"[A-Za-z0-9+/_-]{%d}" % _BLOB_BYTES)
_PLACEHOLDER = re.compile(rb"example|placeholder|redacted|password|your[_-]|x{8}|0{10}", re.IGNORECASE)
_WORDS = re.compile(rb"[a-z0-9]*+(?:[_-][a-z0-9]{1,16}+){4,}+")
_WHOLE_JWT = re.compile(rb"[\w-]++\.eyJ[\w-]{8,}+\.[\w-]{16,}+")
_PEM_PIECE = re.compile(rb"\\++(?:u[0-9a-fA-F]{4}|[a-z])?|([A-Za-z0-9+/]{8,}+=*+)|[A-Za-z0-9+/]++")
_THINKING, _SIGNATURE = rb'"thinking"\s*:\s*"(?:[^"\\]|\\.)*"', rb'"signature"\s*:\s*"[^"]+"'
_SIGNED_THINKING = rb"%b\s*,\s*%b|%b\s*,\s*%b" % (_THINKING, _SIGNATURE, _SIGNATURE, _THINKING)
# With no groups to fill in, RE2 needs only its fastest automaton.
_ANY_KIND = "|".join(f"{k.before}(?:{k.secret}){k.after}" for k in KINDS.values()).encode()
_CLASSES = tuple(map(re.compile, (rb"[0-9]", rb"[A-Za-z]")))


class Finding(NamedTuple):
    kind: str
    start: int
    end: int


def find(raw: bytes, ignored: Container[str] = ()) -> Iterator[Finding]:
    """In order, and never overlapping."""
    text = _Unescaped(raw)
    reached = 0
    for candidate in _re2(_ANY_KIND).finditer(text.data):
        for kind, start, end in _confirmed(text.data, *candidate.span()):
            if kind not in ignored and start >= reached:
                reached = end
                yield Finding(kind, text.original(start), text.original(end))


def outside_signed_thinking(raw: bytes, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Claude wrote that text itself, and refuses a conversation in which it has been changed."""
    blocks = (block.span() for block in _re2(_SIGNED_THINKING).finditer(raw))  # only as far as there are findings
    start = end = 0
    for found in findings:
        while end <= found.start:
            start, end = next(blocks, (len(raw), len(raw)))
        if found.start < start:
            yield found


def redacted(raw: bytes, findings: Iterable[Finding]) -> bytes:
    """A mark depends on nothing but the kind, so each turn of a conversation repeats the bytes of the one before."""
    marks = ((start, end, b"[REDACTED:%b]" % kind.encode()) for kind, start, end in findings)
    return piecewise.replaced(raw, marks)


class _Unescaped:
    """The text without escapes that could hide a secret, and the way back to its places in the original."""

    def __init__(self, raw: bytes) -> None:
        self._places, self._shifts = array("q"), array("q", [0])
        escapes = _NEEDLESS_ESCAPE.finditer(raw) if b"\\/" in raw or b"\\u00" in raw else ()
        self.data = piecewise.replaced(raw, ((*escape.span(), self._unescape(escape)) for escape in escapes))

    def original(self, place: int) -> int:
        return place + self._shifts[bisect_left(self._places, place)]

    def _unescape(self, escape: re.Match[bytes]) -> bytes:
        self._places.append(escape.start() - self._shifts[-1])
        self._shifts.append(self._shifts[-1] + len(escape[0]) - 1)
        return bytes([int(escape[1], 16)]) if escape[1] else b"/"


@cache
def _re2(pattern: bytes) -> Any:
    """For a search of the whole body: unlike `re`, it lets other threads run."""
    options = re2.Options()
    options.encoding, options.max_mem, options.log_errors = re2.Options.Encoding.LATIN1, _RE2_MEMORY, False
    return re2.compile(pattern, options)


@cache
def _which_kind() -> re.Pattern[bytes]:
    """Each kind's secret is a group, numbered as the kinds are."""
    return re.compile("|".join(f"{k.before}({k.secret}){k.after}" for k in KINDS.values()).encode())


_NAMES = tuple(KINDS)


def _confirmed(text: bytes, start: int, end: int) -> Iterator[Finding]:
    found = _which_kind().match(text, start, end)
    assert found and found.lastindex  # the same patterns have just matched here
    kind, (start, end) = _NAMES[found.lastindex - 1], found.span(found.lastindex)
    if kind == PRIVATE_KEY:
        yield from _key_lines(text, end)
        return
    if kind == JWT:
        if not (whole := _WHOLE_JWT.match(text, start, end)):
            return
        end = whole.end()
    if _stands_alone(text, start, end) and _looks_random(kind, text[start : min(end, start + _SAMPLE_BYTES)]):
        yield Finding(kind, start, end)


def _stands_alone(text: bytes, start: int, end: int) -> bool:
    if text[end : end + 1].isalnum() or _is_escaped(text, start):
        return False
    if _ESCAPE_BEFORE.search(text, max(0, start - 12), start):  # such as `\n`, `%20`, or a terminal's colour
        return True
    is_in_blob = start >= _BLOB_BYTES and _BLOB.match(text, start - _BLOB_BYTES, start)
    return not (text[max(0, start - 1) : start].isalnum() or is_in_blob)


def _is_escaped(text: bytes, place: int) -> bool:
    """As the first letter of `\\npm_` is. To replace it would break the JSON."""
    start = place
    while start and text[start - 1] == ord("\\"):
        start -= 1
    return (place - start) % 2 == 1


def _looks_random(kind: str, secret: bytes) -> bool:
    if _PLACEHOLDER.search(secret) or (kind != "slack-token" and _WORDS.fullmatch(secret)):
        return False
    if kind == URL_PASSWORD and not all(one.search(secret) for one in _CLASSES):
        return False
    shares = [count / len(secret) for count in Counter(secret).values()]
    return -sum(share * math.log2(share) for share in shares) >= _MIN_ENTROPY


def _key_lines(text: bytes, start: int) -> Iterator[Finding]:
    """Each line by itself, since what is between them may be anything: quotes, line numbers, or the end of a field."""
    closing = text.find(b"-----", start, start + _PEM_BYTES)
    is_closed = closing >= 0 and text.startswith(b"-----END", closing)
    reached, has_begun = start, False
    for piece in _PEM_PIECE.finditer(text, start, closing if closing >= 0 else start + _PEM_BYTES):
        if piece.start() - reached > _PEM_GAP_BYTES:
            return
        if not (line := piece[1]):
            continue
        is_last = has_begun and is_closed and closing - piece.end() <= _PEM_LINE_BYTES
        if is_last or (len(line) >= _PEM_LINE_BYTES and (has_begun or len(set(line)) > 8)):
            reached, has_begun = piece.end(), True
            yield Finding(PRIVATE_KEY, *piece.span())
