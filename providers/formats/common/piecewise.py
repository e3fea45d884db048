"""Parsing, writing and copying of very long text, in calls short enough for other threads to run between them.

One call holds the interpreter until it returns. Most of its time goes to filling fresh memory, which on a virtual
machine can take 5 ms a megabyte. Shorter text takes the one call that each of these stands for.
"""

import codecs
import math
from collections import UserString
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from providers.formats.common.ir import InvalidRequest

LONG = 8 << 20  # bytes or characters
# A string is stored at the width of its widest character, and to widen one is a single call however it is made.
MAX_WIDE_STRING = 32 << 20  # bytes of memory

_PIECE = 1 << 20
_LONGEST_CHARACTER = len(r"\ud83d\ude00")
_MAX_SPLITS = 12  # each reads the piece again; an image in a tool's result is 9 levels down
_ONE_LEVEL = msgspec.json.Decoder(dict[str, Raw] | list[Raw])
_WHITE_SPACE = b" \t\r\n"
_HAVE_NO_TEXT = {int, float, bool, type(None)}

_Sliceable = TypeVar("_Sliceable", str, memoryview)


def loads(text: bytes, parse: Callable[[Any], Any]) -> Any:
    """`parse(text)`. It may also raise msgspec's errors, RecursionError and InvalidRequest."""
    return parse(text) if len(text) <= LONG else _loads(memoryview(text), parse, 0)


def dumps(document: Any, encode: Callable[[Any], bytes], size: float = math.inf) -> bytes:
    """`encode(document)`, which has about `size` bytes. Unless that is short, every value is visited."""
    if size <= LONG:
        return encode(document)
    pieces: list[bytes] = []
    latest = bytearray()

    def write(piece: bytes | memoryview) -> None:
        latest.extend(piece)
        if len(latest) >= _PIECE:
            pieces.append(bytes(latest))
            latest.clear()

    write_json(document, encode, write)
    return _joined_bytes([*pieces, latest])


def write_json(value: Any, encode: Callable[[Any], bytes], write: Callable[[Any], object]) -> None:
    if type(value) is str and len(value) > _PIECE:
        write(b'"')
        for piece in _pieces(value):
            write(encode(piece)[1:-1])
        write(b'"')
    elif type(value) is Raw:
        for view in _pieces(memoryview(value)):
            write(view)
    elif type(value) is dict and value:
        for index, (name, item) in enumerate(value.items()):
            write(b"," if index else b"{")
            write_json(str(name), encode, write)
            write(b":")
            write_json(item, encode, write)
        write(b"}")
    elif type(value) is list and not _HAVE_NO_TEXT.issuperset(map(type, value)):
        for index, item in enumerate(value):
            write(b"," if index else b"[")
            write_json(item, encode, write)
        write(b"]")
    else:
        write(encode(value))


def join(separator: str, texts: Sequence[str]) -> str:
    if len(texts) < 2 or sum(map(len, texts)) <= LONG:
        return separator.join(texts)
    separated = [one for text in texts for one in (separator, text)][1:]
    return _joined(piece for text in separated for piece in _pieces(text))


def after(text: str, start: int) -> str:
    """`text[start:]`."""
    return text[start:] if len(text) <= LONG else _joined(_pieces(text, start))


def translated(text: str, translate: Callable[[str], str]) -> str:
    """`translate(text)`, which takes each character by itself."""
    return translate(text) if len(text) <= LONG else _joined(map(translate, _pieces(text)))


def from_utf8(data: bytes) -> str:
    if len(data) <= LONG:
        return data.decode()
    return _joined(codecs.iterdecode(map(bytes, _pieces(memoryview(data))), "utf-8"))


def utf8(text: str) -> bytes:
    return text.encode() if len(text) <= LONG else _joined_bytes(piece.encode() for piece in _pieces(text))


def copy(view: memoryview) -> bytes:
    return bytes(view) if len(view) <= LONG else _joined_bytes(_pieces(view))


def _loads(text: memoryview, parse: Callable[[Any], Any], splits: int) -> Any:
    if len(text) <= LONG or splits == _MAX_SPLITS:
        return parse(text)
    if splits and text[0] == ord('"'):  # the level above has found its end
        return _joined(_string_pieces(text[1:-1], parse))
    if text[0] not in b"[{" + _WHITE_SPACE:
        return parse(text)
    level = _ONE_LEVEL.decode(text)
    if isinstance(level, dict):
        return {name: _loads(memoryview(value), parse, splits + 1) for name, value in level.items()}
    return [_loads(memoryview(item), parse, splits + 1) for item in level]


def _string_pieces(rest: memoryview, parse: Callable[[Any], Any]) -> Iterator[str]:
    """A piece that ends inside a character or an escape does not parse, and then a longer one is tried."""
    length = _PIECE
    while rest:
        try:
            yield parse(b'"%b"' % bytes(rest[:length]))
            rest, length = rest[length:], _PIECE
        except ValueError:
            if (length := length + 1) == _PIECE + _LONGEST_CHARACTER:
                raise


def _pieces(text: _Sliceable, start: int = 0) -> Iterator[_Sliceable]:
    return (text[at : at + _PIECE] for at in range(start, len(text), _PIECE))


def _joined(pieces: Iterable[str]) -> str:
    """`str.join` is one call. Formatting extends its result in place, and runs Python code for each UserString."""
    wrapped = tuple(map(UserString, pieces))
    width = max((_width(piece.data) for piece in wrapped), default=1)
    if width > 1 and sum(map(len, wrapped)) > (cap := MAX_WIDE_STRING // width):
        kind = "an emoji" if width == 4 else "a character that is not ASCII"
        raise InvalidRequest(f"A text that has {kind} may have at most {cap:,} characters.", "body")
    return "%s" * len(wrapped) % wrapped


def _width(text: str) -> int:
    if text.isascii():
        return 1
    return 4 if len(text.encode("utf-16-le")) > 2 * len(text) else 2


def _joined_bytes(pieces: Iterable[bytes | bytearray | memoryview]) -> bytes:
    """Given nothing but `bytes`, `join` lets other threads run. A buffer that grows is at times moved in one call."""
    return b"".join([bytes(piece) for piece in pieces])
