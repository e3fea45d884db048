"""Just enough of multipart/form-data to read and change text fields without touching the files.

The body is already in memory, for failover, and has to go out as it came in; the libraries' parsers
stream parts and do not give back their framing.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import orjson

from providers.formats.common import json_checks, piecewise
from providers.formats.common.fields import Params
from providers.formats.common.ir import InvalidRequest

MAX_PARTS = 1000
MAX_TEXT_BYTES = 1 << 16
MAX_HEAD_BYTES = 1 << 13
MAX_NAME_BYTES = 256
MAX_JSON_BYTES = json_checks.ALWAYS_FITS  # of all the fields that hold JSON

_BOUNDARY = re.compile(r'boundary=(?:"([^"\\]{1,200})"|([^\s;"]{1,200}))', re.IGNORECASE)
_ANY_BOUNDARY = re.compile(r";\s*boundary", re.IGNORECASE)
_HEAD = re.compile(rb"[ \t]*+(?:\r\n[^\s][^\r\n]*+)*+")  # with no folded line, and no bare line feed
_DISPOSITION = re.compile(rb"^content-disposition[^\r]*", re.IGNORECASE | re.MULTILINE)
_ANY_NAME = re.compile(rb";\s*+name\b", re.IGNORECASE)
_NAME = re.compile(rb'^content-disposition:[^\r\n]*?;\s*name=(?:"([^"\r\n]*)"|([^\s;]+))', re.IGNORECASE | re.MULTILINE)
_FILE_NAME = re.compile(rb";\s*+filename\*?=", re.IGNORECASE)
_PATH_STEP = re.compile(r"[^\[\].\s]+")
_JSON_START = re.compile(rb"\s*+[\[{]")
_SINGLE_FIELDS = ("model", "stream", "n")  # the gateway reads them, so the upstream must not read another


class MalformedForm(ValueError):
    pass


class Form:
    """Servers disagree on sloppy forms, so one that could be read in two ways is refused."""

    def __init__(self, body: bytes, content_type: str) -> None:
        if not (boundary := _BOUNDARY.search(content_type)) or len(_ANY_BOUNDARY.findall(content_type)) != 1:
            raise MalformedForm("its Content-Type must name one boundary")
        self._delimiter = b"\r\n--" + (boundary[1] or boundary[2]).encode(errors="surrogateescape")
        *pieces, closing = _split(body, self._delimiter)
        if not pieces or not closing.startswith(b"--") or self._delimiter in closing:
            raise MalformedForm(f"it is cut short, or has more than {MAX_PARTS} parts")
        if any(self._delimiter[1:] in piece for piece in (*pieces, closing)):
            raise MalformedForm("a boundary follows a bare line feed")
        self._parts = [(_name_of(piece), piece) for piece in pieces[1:]]
        self.text: dict[str, Any] = {}  # the short fields that are not files
        for name, piece in self._parts:
            if len(piece) <= MAX_TEXT_BYTES and (value := _text_of(piece)) is not None:
                self.text[name] = str(value, errors="replace")
        roots = [(name, _path(name)[0]) for name, _ in self._parts]
        for field in _SINGLE_FIELDS:
            if [name for name, root in roots if root == field] not in ([], [field]):
                raise MalformedForm(f"it has '{field}' twice, or in another spelling")

    def values(self) -> Iterator[tuple[str, Any]]:
        """Each part's name, and what a server may make of it. Raises InvalidRequest.

        `mask[file_id]=a` and `mask={"file_id": "a"}` both give `{"mask": {"file_id": "a"}}`.
        """
        json_bytes = 0
        for name, piece in self._parts:
            text = _text_of(piece)
            value: Any = "(a file)" if text is None else str(text[:MAX_TEXT_BYTES], errors="replace")
            if text and _JSON_START.match(text):
                if (json_bytes := json_bytes + len(text)) > MAX_JSON_BYTES:
                    raise InvalidRequest(f"A form may have at most {MAX_JSON_BYTES:,} bytes of JSON.", "body")
                with contextlib.suppress(orjson.JSONDecodeError):  # a prompt may start with a bracket
                    json_checks.check_unambiguous(bytes(text), value := orjson.loads(text))
            for step in reversed(_path(name)):
                value = {step: value}
            yield name, value

    def files(self) -> list[memoryview]:
        heads = ((piece, piece.find(b"\r\n\r\n")) for _, piece in self._parts)
        return [memoryview(piece)[end + 4 :] for piece, end in heads if b"filename" in piece[:end]]

    def edit(self, remove: Iterable[str], put: Mapping[str, Any], params: Params | None) -> bytes:
        fields: dict[str, Any] = {}
        for name, piece in self._parts:
            if name not in remove:
                fields.setdefault(name, _Parts()).append(piece)
        fields.update(put)
        pieces: list[bytes] = []
        for name, value in (params.apply(fields) if params else fields).items():
            if isinstance(value, _Parts):
                pieces += [_renamed(piece, name) for piece in value]
            else:
                text = value.encode() if isinstance(value, str) else orjson.dumps(value)
                pieces.append(b'\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b' % (name.encode(), text))
        framed = [one for piece in (*pieces, b"--\r\n") for one in (self._delimiter, piece)]
        return piecewise.join_bytes([self._delimiter[2:], *framed[1:]])


def _split(body: bytes, delimiter: bytes) -> Iterator[bytes]:
    """The preamble, the parts, and the rest. The first delimiter need not follow a line break."""
    view, start, count = memoryview(body), 0, 0
    if body.startswith(delimiter[2:]):
        start, count = len(delimiter) - 2, 1
        yield b""
    while count <= MAX_PARTS and (end := body.find(delimiter, start)) >= 0:
        yield piecewise.join_bytes([view[start:end]])
        start, count = end + len(delimiter), count + 1
    yield piecewise.join_bytes([view[start:]])


def _name_of(piece: bytes) -> str:
    head_end = piece.find(b"\r\n\r\n", 0, MAX_HEAD_BYTES)
    if head_end < 0 or not (found := _NAME.search(piece, 0, head_end)):
        raise MalformedForm("a part has no name")
    name, dispositions = found[1] or found[2] or b"", _DISPOSITION.findall(piece, 0, head_end)
    has_one_name = len(dispositions) == len(_ANY_NAME.findall(dispositions[0])) == 1
    if not (has_one_name and _HEAD.fullmatch(piece, 0, head_end)) or b"\\" in name or b"'" in name:
        raise MalformedForm("a part's headers could be read in more than one way")
    if len(name) > MAX_NAME_BYTES:
        raise MalformedForm(f"a part's name is over {MAX_NAME_BYTES} bytes")
    return name.decode(errors="replace")


def _text_of(piece: bytes) -> memoryview | None:
    """None for a file."""
    head_end = piece.index(b"\r\n\r\n")
    is_file = _FILE_NAME.search(_DISPOSITION.findall(piece, 0, head_end)[0])
    return None if is_file else memoryview(piece)[head_end + 4 :]


def _path(name: str) -> list[str]:
    """`Images[0][file_id]` is images, file_id."""
    return [step for step in _PATH_STEP.findall(unquote(name).casefold()) if not step.isdigit()] or [""]


class _Parts(list[bytes]):
    """The parts that share a name, as they arrived."""


def _renamed(piece: bytes, name: str) -> bytes:
    found = _NAME.search(piece)
    assert found is not None  # checked when the form was read
    start, end = found.span(found.lastindex or 1)
    is_same = piece[start:end].decode(errors="replace") == name  # as `_name_of` read it
    return piece if is_same else piece[:start] + name.encode() + piece[end:]
