"""Writing and copying of very long text, in calls short enough for other threads to run between them.

One call holds the interpreter until it returns. Most of its time goes to filling fresh memory, which on a virtual
machine can take 5 ms a megabyte. Shorter text takes the one call that each of these stands for.
"""

import codecs
import ctypes
from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import PYFUNCTYPE, c_ssize_t, c_uint32, c_void_p, py_object, pythonapi
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from providers.formats.common.ir import InvalidRequest

LONG = 8 << 20  # bytes or characters
MAX_WIDE_CHARACTERS = 16_000_000  # in a text that is not all ASCII: after one emoji, each takes four bytes
PIECE = 1 << 20

_MANY_ITEMS = 20_000  # of an array, in one call
_ASCII = 0x7F
_NO_WHITE_SPACE = str.maketrans("", "", " \t\r\n")
_HAVE_NO_TEXT = {int, float, bool, type(None)}

_new_string = PYFUNCTYPE(c_void_p, c_ssize_t, c_uint32)(("PyUnicode_New", pythonapi))
_copy_characters = PYFUNCTYPE(c_ssize_t, c_void_p, c_ssize_t, py_object, c_ssize_t, c_ssize_t)(
    ("PyUnicode_CopyCharacters", pythonapi)
)
_new_bytes = PYFUNCTYPE(py_object, c_void_p, c_ssize_t)(("PyBytes_FromStringAndSize", pythonapi))
_address_of = PYFUNCTYPE(c_void_p, py_object)(("PyBytes_AsString", pythonapi))
_release = PYFUNCTYPE(None, c_void_p)(("Py_DecRef", pythonapi))

_Sliceable = TypeVar("_Sliceable", str, bytes, memoryview, list[Any])


class _Output:
    """Unlike a bytearray, it is never moved whole."""

    def __init__(self) -> None:
        self._pieces: list[bytes | memoryview] = []
        self._latest = bytearray()

    def write(self, piece: bytes | memoryview) -> None:
        if len(self._latest) + len(piece) < PIECE:
            self._latest += piece
        else:
            self._pieces += bytes(self._latest), piece
            self._latest.clear()

    def whole(self) -> bytes:
        return join_bytes([*self._pieces, bytes(self._latest)])


def dumps(document: Any, encode: Callable[[Any], bytes], size: int, *, sort_keys: bool = False) -> bytes:
    """`encode(document)`, which has about `size` bytes. Unless that is short, every value is visited.

    `sort_keys` says that `encode` sorts them.
    """
    if size <= LONG:
        return encode(document)
    return _written(document, encode, sort_keys)


def json_text(value: Any) -> str:
    """For a part of a request whose size is not known. Every value is visited."""
    return from_utf8(_written(value, msgspec.json.encode, sort_keys=False))


def _written(document: Any, encode: Callable[[Any], bytes], sort_keys: bool) -> bytes:
    write_json(document, encode, (output := _Output()).write, sort_keys)
    return output.whole()


def write_json(
    value: Any, encode: Callable[[Any], bytes], write: Callable[[Any], object], sort_keys: bool = False
) -> None:
    if type(value) is str and len(value) > PIECE:
        write(b'"')
        for piece in pieces_of(value):
            write(encode(piece)[1:-1])
        write(b'"')
    elif type(value) is Raw:
        write(memoryview(value))
    elif type(value) is dict and value:
        for index, (name, item) in enumerate(sorted(value.items()) if sort_keys else value.items()):
            write(b"," if index else b"{")
            write_json(str(name), encode, write)
            write(b":")
            write_json(item, encode, write, sort_keys)
        write(b"}")
    elif type(value) is list and value:
        for index, items in enumerate(pieces_of(value, length=_MANY_ITEMS)):
            write(b"," if index else b"[")
            _write_items(items, encode, write, sort_keys)
        write(b"]")
    else:
        write(encode(value))


def _write_items(
    items: list[Any], encode: Callable[[Any], bytes], write: Callable[[Any], object], sort_keys: bool
) -> None:
    types = set(map(type, items))
    if types <= _HAVE_NO_TEXT or (types == {str} and sum(map(len, items)) <= PIECE):
        write(encode(items)[1:-1])
        return
    for index, item in enumerate(items):
        if index:
            write(b",")
        write_json(item, encode, write, sort_keys)


def join(separator: str, texts: Sequence[str]) -> str:
    if len(texts) < 2 or sum(map(len, texts)) <= LONG:
        return separator.join(texts)
    separated = [one for text in texts for one in (separator, text)][1:]
    return joined(piece for text in separated for piece in pieces_of(text))


def after(text: str, start: int) -> str:
    """`text[start:]`."""
    return text[start:] if len(text) <= LONG else joined(pieces_of(text, start))


def translated(text: str, translate: Callable[[str], str]) -> str:
    """`translate(text)`, which takes each character by itself."""
    return translate(text) if len(text) <= LONG else joined(map(translate, pieces_of(text)))


def replaced(data: bytes, changes: Iterable[tuple[int, int, bytes]]) -> bytes:
    """With each span, in order, replaced by the bytes beside it. `data` itself if there are none."""
    output, view, reached = _Output(), memoryview(data), 0
    for start, end, new in changes:
        output.write(view[reached:start])
        output.write(new)
        reached = end
    if not reached:
        return data
    output.write(view[reached:])
    return output.whole()


def from_utf8(data: bytes) -> str:
    if len(data) <= LONG:
        return data.decode()
    return joined(codecs.iterdecode(map(bytes, pieces_of(memoryview(data))), "utf-8"))


def from_base64(text: str, decode: Callable[[str], bytes]) -> bytes:
    """`decode(text)`. Line breaks may come anywhere in it."""
    if len(text) <= LONG:
        return decode(text)
    decoded, rest = [], ""
    for piece in pieces_of(text):
        rest += piece.translate(_NO_WHITE_SPACE)
        whole = len(rest) - len(rest) % 4
        decoded.append(decode(rest[:whole]))
        rest = rest[whole:]
    return join_bytes([*decoded, decode(rest)])


def utf8(text: str) -> bytes:
    return text.encode() if len(text) <= LONG else join_bytes([piece.encode() for piece in pieces_of(text)])


def join_bytes(parts: Sequence[bytes | memoryview]) -> bytes:
    """`bytes.join` lets other threads run, but cannot be made to rest. So this allocates first, as `joined` does."""
    if (length := sum(map(len, parts))) <= LONG:
        return b"".join(parts)
    whole: bytes = _new_bytes(None, length)
    address = _address_of(whole)
    for piece in (bytes(piece) for part in parts for piece in pieces_of(memoryview(part))):
        ctypes.memmove(address, piece, len(piece))
        address += len(piece)
    return whole


def pieces_of(text: _Sliceable, start: int = 0, length: int = 0) -> Iterator[_Sliceable]:
    length = length or PIECE
    return (text[at : at + length] for at in range(start, len(text), length))


def joined(given: Iterable[str]) -> str:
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
