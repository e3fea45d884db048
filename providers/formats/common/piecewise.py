"""Parsing, writing and copying of very long text, in calls short enough for other threads to run between them.

One call holds the interpreter until it returns. Most of its time goes to filling fresh memory, which on a virtual
machine can take 5 ms a megabyte. Shorter text takes the one call that each of these stands for.
"""

import codecs
import ctypes
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import PYFUNCTYPE, c_ssize_t, c_uint32, c_void_p, py_object, pythonapi
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from providers.formats.common.ir import InvalidRequest

LONG = 8 << 20  # bytes or characters
MAX_WIDE_CHARACTERS = 16_000_000  # in a text that is not all ASCII: after one emoji, each takes four bytes

_PIECE = 1 << 20
_ASCII = 0x7F
_LONGEST_CHARACTER = len(r"\ud83d\ude00")
_MAX_SPLITS = 12  # each reads the piece again; an image in a tool's result is 9 levels down
_ONE_LEVEL = msgspec.json.Decoder(dict[str, Raw] | list[Raw])
_WHITE_SPACE = b" \t\r\n"
_HAVE_NO_TEXT = {int, float, bool, type(None)}

_new_string = PYFUNCTYPE(c_void_p, c_ssize_t, c_uint32)(("PyUnicode_New", pythonapi))
_copy_characters = PYFUNCTYPE(c_ssize_t, c_void_p, c_ssize_t, py_object, c_ssize_t, c_ssize_t)(
    ("PyUnicode_CopyCharacters", pythonapi)
)
_new_bytes = PYFUNCTYPE(py_object, c_void_p, c_ssize_t)(("PyBytes_FromStringAndSize", pythonapi))
_address_of = PYFUNCTYPE(c_void_p, py_object)(("PyBytes_AsString", pythonapi))
_release = PYFUNCTYPE(None, c_void_p)(("Py_DecRef", pythonapi))

_Sliceable = TypeVar("_Sliceable", str, memoryview)


def loads(text: bytes, parse: Callable[[Any], Any]) -> Any:
    """`parse(text)`. It may also raise msgspec's errors, RecursionError and InvalidRequest."""
    return parse(text) if len(text) <= LONG else _loads(memoryview(text), parse, 0)


def dumps(document: Any, encode: Callable[[Any], bytes], size: float = math.inf, *, sort_keys: bool = False) -> bytes:
    """`encode(document)`, which has about `size` bytes. Unless that is short, every value is visited.

    `sort_keys` says that `encode` sorts them.
    """
    if size <= LONG:
        return encode(document)
    pieces: list[bytes] = []
    latest = bytearray()

    def write(piece: bytes | memoryview) -> None:
        latest.extend(piece)
        if len(latest) >= _PIECE:
            pieces.append(bytes(latest))
            latest.clear()

    write_json(document, encode, write, sort_keys)
    return join_bytes([*pieces, bytes(latest)])


def write_json(
    value: Any, encode: Callable[[Any], bytes], write: Callable[[Any], object], sort_keys: bool = False
) -> None:
    if type(value) is str and len(value) > _PIECE:
        write(b'"')
        for piece in _pieces(value):
            write(encode(piece)[1:-1])
        write(b'"')
    elif type(value) is Raw:
        for view in _pieces(memoryview(value)):
            write(view)
    elif type(value) is dict and value:
        for index, (name, item) in enumerate(sorted(value.items()) if sort_keys else value.items()):
            write(b"," if index else b"{")
            write_json(str(name), encode, write)
            write(b":")
            write_json(item, encode, write, sort_keys)
        write(b"}")
    elif type(value) is list and not _HAVE_NO_TEXT.issuperset(map(type, value)):
        for index, item in enumerate(value):
            write(b"," if index else b"[")
            write_json(item, encode, write, sort_keys)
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
    return text.encode() if len(text) <= LONG else join_bytes([piece.encode() for piece in _pieces(text)])


def join_bytes(parts: Sequence[bytes | memoryview]) -> bytes:
    """`bytes.join` lets other threads run, but cannot be made to rest. So this allocates first, as `_joined` does."""
    if (length := sum(map(len, parts))) <= LONG:
        return b"".join(parts)
    whole: bytes = _new_bytes(None, length)
    address = _address_of(whole)
    for piece in (bytes(piece) for part in parts for piece in _pieces(memoryview(part))):
        ctypes.memmove(address, piece, len(piece))
        address += len(piece)
    return whole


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


def _joined(given: Iterable[str]) -> str:
    """`str.join` is one call, and a string that grows is at times moved or widened in one. Only the C API can
    allocate a string first and fill it afterwards. It allows that while there is one reference, hence the pointer.
    """
    pieces = list(given)
    length, widest = sum(map(len, pieces)), max(map(_character_limit, pieces), default=_ASCII)
    if widest > _ASCII and length > MAX_WIDE_CHARACTERS:
        raise InvalidRequest(
            f"A text that is not all ASCII may have at most {MAX_WIDE_CHARACTERS:,} characters.", "body"
        )
    pointer, filled = _new_string(length, widest), 0
    try:
        for piece in pieces:
            filled += _copy_characters(pointer, filled, piece, 0, len(piece))
        return str(ctypes.cast(pointer, py_object).value)
    finally:
        _release(pointer)


def _character_limit(text: str) -> int:
    """The highest code point of the narrowest form that holds it. Strings of different forms never compare equal."""
    if text.isascii():
        return _ASCII
    if len(text.encode("latin-1", "ignore")) == len(text):
        return 0xFF
    return 0xFFFF if len(text.encode("utf-16-le")) == 2 * len(text) else 0x10FFFF
