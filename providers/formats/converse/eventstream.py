"""AWS's binary event stream, turned into server-sent events so that the same relays can read it."""

import base64
import struct
from functools import lru_cache
from zlib import crc32

import orjson

from providers.formats.common import sse

MAX_FRAME_BYTES = 24 << 20
_MAX_HEADER_BYTES = 4096
_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, and the checksum of those two
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by a header's type; 6 and 7 state their size


class Framer:
    """A Converse event comes out as `{type: payload}`, an InvokeModel chunk as the event inside it.

    An exception or a damaged frame comes out as an error event, after the events that preceded it.
    """

    def __init__(self) -> None:
        self._pending = bytearray()
        self._damaged = False
        self.held = 0

    def feed(self, chunk: bytes) -> bytes:
        if self._damaged:
            return b""
        pending: bytes | bytearray = chunk
        if self._pending:
            self._pending += chunk
            pending = self._pending
        start, events = 0, []
        try:
            while len(pending) - start >= _PRELUDE.size:
                length, header_length, checksum = _PRELUDE.unpack_from(pending, start)
                if crc32(pending[start : start + 8]) != checksum or not header_length + 16 <= length <= MAX_FRAME_BYTES:
                    raise ValueError
                if len(pending) - start < length:
                    break
                frame = bytes(pending[start : start + length])
                if crc32(frame[:-4]).to_bytes(4) != frame[-4:] or header_length > _MAX_HEADER_BYTES:
                    raise ValueError
                events.append(_event(_headers(frame[12 : 12 + header_length]), frame[12 + header_length : -4]))
                start += length
        except (ValueError, LookupError, TypeError):
            self._damaged = True
            events.append(_error("damaged_event_stream", "The upstream's event stream is damaged."))
        if pending is self._pending:
            del self._pending[:start]
        elif start < len(chunk):
            self._pending += chunk[start:]
        self.held = len(self._pending)
        return b"".join(events)

    def rest(self) -> bytes:
        return b""  # part of a frame says nothing


@lru_cache(maxsize=32)  # a stream repeats the same few
def _headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        end = at + 1 + data[at]
        name, kind, at = data[at + 1 : end], data[end], end + 1
        if kind in (6, 7):
            end = at + 2 + int.from_bytes(data[at : at + 2])
            headers[name.decode()], at = data[at + 2 : end].decode(errors="replace"), end
        else:
            at += _FIXED_SIZES[kind]
    return headers


def _event(headers: dict[str, str], payload: bytes) -> bytes:
    if headers.get(":message-type", "event") != "event":
        fields = orjson.loads(payload) if payload.startswith(b"{") else {}
        message = fields.get("message") or fields.get("Message") or headers.get(":error-message", "")
        return _error(headers.get(":exception-type") or headers.get(":error-code", "error"), message)
    name = headers[":event-type"]
    if name != "chunk":
        return b"data: {%b:%b}\n\n" % (orjson.dumps(name), payload.translate(_ONE_LINE))
    data = base64.b64decode(orjson.loads(payload)["bytes"], validate=True)
    kind = orjson.loads(data)["type"]
    if type(kind) is not str or not kind.isidentifier():
        raise ValueError
    return sse.encode(data.translate(_ONE_LINE), kind.encode())


def _error(kind: str, message: object) -> bytes:
    return sse.encode(orjson.dumps({"type": "error", "error": {"type": kind, "message": message}}), b"error")
