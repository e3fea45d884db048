"""Checks on a client's JSON that the parser does not make: how much it would build, and whether it is ambiguous."""

import contextlib
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, compress, filterfalse, repeat
from typing import Any

import orjson

from providers.formats.common import json_parsing, piecewise
from providers.formats.common.ir import InvalidRequest

# These bound a parsed body's memory, and the longest call on it, such as to free it or to sort one object's fields.
MAX_VALUES = 2_500_000  # a batch of embeddings may be 2,048 arrays of token ids
MAX_STRINGS = 1_250_000  # with the names of fields
MAX_CONTAINERS = 250_000
MAX_FIELDS = 250_000
MAX_OBJECT_FIELDS = 100_000
MAX_NAME_BYTES = 8_000_000  # of all the fields
MAX_BACKSLASHES = 5_000_000
MAX_WIDE_BYTES = piecewise.MAX_WIDE_CHARACTERS  # in all the strings that are not all ASCII
MAX_DEPTH = 254  # the most that orjson writes
ALWAYS_FITS = 2 * MAX_CONTAINERS  # bytes; valid JSON of this length is within every cap on counts

_CHUNK = 1 << 18  # other threads can run between two
_DENSE_BYTES_PER_VALUE = 16
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[{,:"))
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_NOT_OF_OBJECTS = bytes(set(range(256)) - set(b"{:}"))
_INNERMOST_OBJECT = re.compile(rb"\{:*+\}")
_ASCII_ESCAPE = re.compile(rb"\\u00[0-7]")  # but for its last digit; Gson writes base64's = so, and .NET its +
_UNFINISHED_ESCAPE = re.compile(rb"(\\(u0{0,2})?)?\Z")
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes


def looks_dense(text: bytes) -> bool:
    """Whether it is mostly small values, and not text."""
    return json_parsing.estimate_values(text) * _DENSE_BYTES_PER_VALUE > len(text)


def count_values(texts: Sequence[bytes], exact_above: int = MAX_VALUES) -> int:
    """About how many values parsing all of these would build. Raises InvalidRequest past any cap.

    Punctuation inside strings is counted too, since that is quick. It is told apart to avoid a refusal or a count
    over `exact_above`, and in a text so long that the parser would need much memory just to find it nested too deeply.
    """
    if sum(map(len, texts)) <= min(MAX_BACKSLASHES, MAX_WIDE_BYTES):
        with contextlib.suppress(InvalidRequest):
            chunks = (chunk for text in texts for chunk in _chunks(text))
            return _count(chunks, min(exact_above, MAX_STRINGS - MAX_FIELDS), MAX_OBJECT_FIELDS)
    strings = _Strings()
    return _count(chunk for text in texts for chunk in _within_width(_within_depth(strings.remove(text))))


def _count(chunks: Iterable[bytes], max_values: int = MAX_VALUES, max_fields: int = MAX_FIELDS) -> int:
    values = containers = fields = 0
    for chunk in chunks:
        marks = chunk.translate(None, _NOT_PUNCTUATION)
        commas, colons = marks.count(b","), marks.count(b":")
        values += len(marks) - colons  # each value follows a comma or an opening bracket
        containers += len(marks) - colons - commas
        fields += colons
        if containers > MAX_CONTAINERS:
            raise _too_many(MAX_CONTAINERS, "objects and arrays")
        if fields > max_fields:
            raise _too_many(max_fields, "fields")
        if values > max_values:
            raise _too_many(max_values, "values")
    return values


def _chunks(text: bytes) -> Iterator[bytes]:
    return piecewise.pieces_of(text, length=_CHUNK)


class _Strings:
    """Takes the strings out of JSON, and holds them to their caps."""

    def __init__(self) -> None:
        self._backslashes = self._wide_bytes = self._name_bytes = 0
        self._before = 0  # the length of what came between the last two quotes
        self._length, self._is_wide = 0, False  # of what has come since the last quote

    def remove(self, text: bytes) -> Iterator[bytes]:
        quotes, unfinished_escape = 0, b""
        for chunk in _chunks(text):
            if unfinished_escape or b"\\" in chunk:
                self._backslashes += chunk.count(b"\\")
                chunk = json_parsing.without_escapes(unfinished_escape + chunk)
                unfinished_escape = next(_UNFINISHED_ESCAPE.finditer(chunk, len(chunk) - len(rb"\u00")))[0]
                chunk = _ASCII_ESCAPE.sub(b"", chunk.removesuffix(unfinished_escape))
                length, chunk = len(chunk), chunk.replace(b"\\u", b"\xff")  # which is not ASCII
                self._wide_bytes -= 2 * (length - len(chunk))  # with its digits, it then counts as three bytes
            pieces = chunk.split(b'"')
            yield b"".join(pieces[quotes % 2 :: 2])
            self._count_names(pieces, quotes % 2)
            if (quotes := quotes + len(pieces) - 1) > 2 * MAX_STRINGS:
                raise _too_many(MAX_STRINGS, "strings")
            if self._backslashes > MAX_BACKSLASHES:
                raise _too_many(MAX_BACKSLASHES, "backslashes")
            self._count_wide(pieces)

    def _count_names(self, pieces: list[bytes], first_outside: int) -> None:
        lengths = [self._before, self._length + len(pieces[0]), *map(len, pieces[1:])]  # of what precedes each piece
        has_colon = map(bytes.__contains__, pieces[first_outside::2], repeat(ord(":")))
        self._name_bytes += sum(compress(lengths[first_outside::2], has_colon))
        self._before = lengths[-2]
        if self._name_bytes > MAX_NAME_BYTES:
            raise _too_many(MAX_NAME_BYTES, "bytes in the names of fields")

    def _count_wide(self, pieces: list[bytes]) -> None:
        self._length += len(pieces[0])
        self._is_wide = self._is_wide or not pieces[0].isascii()
        if len(pieces) > 1:
            self._wide_bytes += self._length if self._is_wide else 0
            self._wide_bytes += sum(map(len, filterfalse(bytes.isascii, pieces[1:-1])))
            self._length, self._is_wide = len(pieces[-1]), not pieces[-1].isascii()
        if self._wide_bytes > MAX_WIDE_BYTES:
            raise _too_many(MAX_WIDE_BYTES, "bytes in strings that are not all ASCII")


def _within_depth(chunks: Iterable[bytes]) -> Iterator[bytes]:
    depth = 0
    for chunk in chunks:
        yield chunk
        depths = list(accumulate(array("b", chunk.translate(_DEPTH_STEPS, _NOT_BRACKETS)), initial=depth))
        if max(depths) > MAX_DEPTH:
            raise nested_too_deeply()
        if (depth := depths[-1]) < 0:  # it is not JSON, and the parser will go no further
            return


def _within_width(chunks: Iterable[bytes]) -> Iterator[bytes]:
    marks = b""  # of each object that is open, its brace and a colon for each field
    for chunk in chunks:
        yield chunk
        marks += chunk.translate(None, _NOT_OF_OBJECTS)
        closed = 1
        while closed:
            if marks.count(b":") > MAX_OBJECT_FIELDS and b":" * (MAX_OBJECT_FIELDS + 1) in marks:
                raise _too_many(MAX_OBJECT_FIELDS, "fields in one object")
            marks, closed = _INNERMOST_OBJECT.subn(b"", marks)


def _too_many(cap: int, what: str) -> InvalidRequest:
    return InvalidRequest(f"The body's JSON may have at most {cap:,} {what}.", "body")


def check_unambiguous(text: bytes, document: Any) -> None:
    """Raise InvalidRequest if an object of `text` has a name twice, or is nested too deeply to tell.

    `document` is `text` parsed, and so has only the last of the two. An upstream might read the first. A field that
    the parser dropped shows as a missing colon when the document is written again.
    """
    try:
        if json_parsing.weight(text) > piecewise.LONG:
            counts: list[int] = []
            piecewise.write_json(document, orjson.dumps, lambda piece: counts.append(piece.count(b":")))
            colons = sum(counts)
        elif (written := orjson.dumps(document)) == text:
            return
        else:
            colons = written.count(b":")
    except (orjson.JSONEncodeError, RecursionError):
        raise nested_too_deeply() from None
    if colons != _colons(text):
        raise InvalidRequest("An object in the body's JSON has the same field twice.", "body")


def _colons(text: bytes) -> int:
    """Escaped ones too."""
    count, unfinished = text.count(b":"), b""
    for chunk in _chunks(text) if b"\\u003" in text else ():
        chunk = (unfinished + chunk).replace(b"\\\\", b"__")
        count += chunk.count(b"\\u003a") + chunk.count(b"\\u003A")
        unfinished = chunk[-len(b"\\u003") :]
    return count


def nested_too_deeply() -> InvalidRequest:
    return InvalidRequest(f"The body's JSON is nested too deeply: it may have {MAX_DEPTH} levels.", "body")
