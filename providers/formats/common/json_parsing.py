"""Parses JSON in calls short enough for other threads to run between them. Most JSON takes one call.

Text with very many values is cut at commas. Text that is merely long is taken apart a level at a time, down to its
long strings, which is quicker than finding its commas.
"""

import random
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import orjson
from msgspec import Raw

from providers.formats.common import piecewise
from providers.formats.common.ir import InvalidRequest

Parse = Callable[[Any], Any]

MANY_VALUES = 100_000

_STRIDES = (53, 59, 61, 67, 71, 73)  # of a sample; primes, so that a repeated value does not keep step with them
_LONG_STRIDES, _LONG_SAMPLED = (251, 257, 263, 269, 271, 277), 80_000  # for a text of more bytes than that
_WEIGHT_OF_A_VALUE = 8
_WINDOW = 1 << 17  # bytes between two cuts
_MAX_DEPTH = 1024  # as orjson has it
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
# They mark where a piece continues an array or object, and where it leaves one open. No sender can know them.
_CONTINUED, _OPEN = secrets.token_hex(16), secrets.token_hex(16)
_REOPENING = {ord("["): b"[", ord("{"): f'{{"{_CONTINUED}":'.encode()}
_CLOSING = {ord("["): f',"{_OPEN}"]'.encode(), ord("{"): f',"{_OPEN}":0}}'.encode()}

_LONGEST_CHARACTER = len(r"\ud83d\ude00")
_MAX_SPLITS = 16  # each reads the piece again; an image in a tool's result is 9 levels down
_ONE_LEVEL = msgspec.json.Decoder(dict[str, Raw] | list[Raw])


def loads(text: bytes, parse: Parse = orjson.loads) -> Any:
    """`parse(text)`. It may also raise msgspec's errors, RecursionError and InvalidRequest.

    The `pos` of orjson's error is 0 if it is not known.
    """
    is_cut = len(text) > 2 * MANY_VALUES and estimate_values(text) > MANY_VALUES
    if not is_cut and len(text) <= piecewise.LONG:
        return parse(text)
    try:
        return _by_commas(text, parse) if is_cut else _by_levels(memoryview(text), parse)
    except orjson.JSONDecodeError as error:
        error.pos = 0  # it was the place in a piece
        raise
    except msgspec.DecodeError as error:
        if is_cut:
            error.args = (str(error).partition(" (byte ")[0],)  # and so was this
        raise


def estimate_values(text: bytes) -> int:
    """From a sample that the sender cannot foresee. Punctuation inside strings counts too."""
    stride = random.choice(_LONG_STRIDES if len(text) > _LONG_SAMPLED else _STRIDES)
    sample = text[random.randrange(stride) :: stride]
    return stride * (len(sample) - len(sample.translate(None, b"[{,")))


def weight(text: bytes) -> int:
    """The bytes of plain text that would take as long to write as its values do. It is the `size` for `dumps`."""
    return len(text) + (_WEIGHT_OF_A_VALUE * estimate_values(text) if len(text) > piecewise.PIECE else 0)


def _by_commas(text: bytes, parse: Parse) -> Any:
    """Each piece is made into a whole document: `[[1,2,3]]` is parsed as `[[1,2,OPEN],OPEN]` and then `[[0,3]]`."""
    start, reopening, document = 0, b"", None
    unfinished: list[Any] = []  # the arrays and objects of `document` that are still open, from the outermost
    for end, brackets in _cuts(text):
        closing = b"".join(map(_CLOSING.__getitem__, reversed(brackets)))
        whole = piecewise.join_bytes([reopening, memoryview(text)[start:end], closing])
        piece = _by_levels(memoryview(whole), parse)
        document = document if unfinished else piece
        left_open = _take_open_marks(piece, len(brackets))
        for depth, earlier in enumerate(unfinished):
            if depth < len(left_open) and left_open[depth] is piece:
                left_open[depth] = earlier
            piece = _continue(earlier, piece)
        start, reopening, unfinished = end, b"".join(map(_REOPENING.__getitem__, brackets)) + b"0", left_open
    return document


def _take_open_marks(piece: Any, depth: int) -> list[Any]:
    """The containers that had them. Each is the last value of the one before, unless an object repeats a name."""
    found, values = [], iter([piece])
    for _ in range(depth):
        found.append(container := next(filter(_is_open, values)))
        del container[-1 if type(container) is list else _OPEN]
        values = reversed(container if type(container) is list else container.values())
    return found


def _is_open(value: Any) -> bool:
    return value[-1:] == [_OPEN] if type(value) is list else type(value) is dict and _OPEN in value


def _continue(earlier: Any, piece: Any) -> Any:
    """Add what is new in `piece` to `earlier`, and return the part that continues the next level down."""
    if type(earlier) is list:
        earlier += piece[1:]
        return piece[0]
    inner = piece.pop(_CONTINUED)
    earlier.update(piece)
    return inner


def _cuts(text: bytes) -> Iterator[tuple[int, bytes]]:
    """The place of the first comma between values in each window, and the brackets that are open there."""
    start, is_in_string, opened = 0, False, b""
    while window := without_escapes(text[start : start + _WINDOW]).removesuffix(b"\\"):
        parts = window.split(b'"')
        outside = range(is_in_string, len(parts), 2)
        if (index := next((index for index in outside if b"," in parts[index]), None)) is not None:
            comma = parts[index].index(b",")
            brackets = _still_open(opened, [*parts[is_in_string:index:2], parts[index][:comma]])
            yield start + sum(map(len, parts[:index])) + index + comma, brackets
        opened = _still_open(opened, parts[is_in_string::2])
        start, is_in_string = start + len(window), is_in_string != (len(parts) % 2 == 0)
    yield len(text), b""


def without_escapes(text: bytes) -> bytes:
    """As long as before, and every quote in it begins or ends a string."""
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text


def _still_open(opened: bytes, between_strings: list[bytes]) -> bytes:
    brackets = opened + b"".join(between_strings).translate(None, _NOT_BRACKETS)
    for _ in range(_MAX_DEPTH):
        length, brackets = len(brackets), brackets.replace(b"[]", b"").replace(b"{}", b"")
        if len(brackets) == length:
            break
    if len(brackets) < length or len(brackets.rstrip(b"]}")) > _MAX_DEPTH:
        raise RecursionError
    if brackets.strip(b"[{"):
        raise msgspec.DecodeError("its brackets do not match")
    return brackets


def _by_levels(text: memoryview, parse: Parse, splits: int = 0) -> Any:
    if len(text) <= piecewise.LONG:
        return parse(text)
    if splits > _MAX_SPLITS:
        raise InvalidRequest(
            f"A value of over {piecewise.LONG:,} bytes may be at most {_MAX_SPLITS} levels down.", "body"
        )
    if splits and text[0] == ord('"'):  # the level above has found its end
        return piecewise.joined(_string_pieces(text[1:-1], parse))
    level = _ONE_LEVEL.decode(text)  # which refuses a number of this length
    if isinstance(level, dict):
        return {name: _by_levels(memoryview(value), parse, splits + 1) for name, value in level.items()}
    return [_by_levels(memoryview(item), parse, splits + 1) for item in level]


def _string_pieces(rest: memoryview, parse: Parse) -> Iterator[str]:
    """A piece that ends inside a character or an escape does not parse, and then a longer one is tried."""
    length = piecewise.PIECE
    while rest:
        try:
            yield parse(b'"%b"' % bytes(rest[:length]))
            rest, length = rest[length:], piecewise.PIECE
        except ValueError:
            if (length := length + 1) == piecewise.PIECE + _LONGEST_CHARACTER:
                raise
