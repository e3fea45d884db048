"""Server-sent events: bytes in, whole events out."""

import re

from msgspec import Struct

from providers.formats.common import piecewise

MAX_EVENT_BYTES = 64 << 20  # an event may hold a whole generated image

_SHORT = 4 << 10  # bytes
_BOM = b"\xef\xbb\xbf"
_LINE_END = re.compile(rb"\r\n?")


class EventTooLarge(Exception):
    """The upstream sent more than MAX_EVENT_BYTES without ending an event."""


class Event(Struct, frozen=True):
    name: bytes
    data: bytes
    raw: bytes  # the event as framed, blank line included


class Framer:
    """Cuts a stream at event boundaries, with every line ending turned into LF."""

    __slots__ = ("_after_cr", "_pending", "held")

    def __init__(self) -> None:
        self._pending = list[bytes]()  # unlike a bytearray, it is never moved whole
        self.held = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> bytes:
        """Return the events that `chunk` completes, as one block."""
        if self._after_cr and chunk:
            self._after_cr = False
            chunk = chunk.removeprefix(b"\n")
        if b"\r" in chunk:
            self._after_cr = chunk.endswith(b"\r")
            chunk = _LINE_END.sub(b"\n", chunk)
        pending = self._pending
        if not pending and chunk.endswith(b"\n\n"):
            return chunk
        if not chunk:
            return b""
        if end := chunk.rfind(b"\n\n") + 1:
            end += 1
        elif pending and pending[-1].endswith(b"\n") and chunk.startswith(b"\n"):
            end = 1
        block = b""
        if end:
            block, chunk = piecewise.join_bytes([*pending, chunk[:end]]), chunk[end:]
            pending.clear()
            self.held = 0
        if pending and len(pending[-1]) < _SHORT:  # or a trickle would take many times its length
            pending[-1] += chunk
        elif chunk:
            pending.append(chunk)
        self.held += len(chunk)
        if self.held > MAX_EVENT_BYTES:
            raise EventTooLarge
        return block

    def rest(self) -> bytes:
        """At the end of the stream: a last event that lacks its blank line."""
        rest = piecewise.join_bytes(self._pending).strip(b"\n")
        self._pending.clear()
        self.held = 0
        return rest + b"\n\n" if rest else b""


def events(block: bytes) -> list[Event]:
    """Decode a block from `Framer`. A comment comes out as an event with no data."""
    found = []
    split = bytes.split if len(block) <= piecewise.LONG else _split_long
    for frame in split(block, b"\n\n"):
        # Any frame may be the first of its block, depending on how the stream was cut.
        if not (frame := frame.lstrip(b"\n").removeprefix(_BOM).lstrip(b"\n")):
            continue
        name, data = b"", []
        for line in split(frame, b"\n"):
            if line.startswith(b"data:") or line == b"data":
                start = len(b"data: " if line.startswith(b"data: ") else b"data:")
                data.append(piecewise.join_bytes([memoryview(line)[start:]]))
            elif line.startswith(b"event:") or line == b"event":
                name = line[len(b"event:") :].strip()
        found.append(Event(name, b"\n".join(data), piecewise.join_bytes([frame, b"\n\n"])))
    return found


def _split_long(text: bytes, separator: bytes) -> list[bytes]:
    parts, start = [], 0
    while (end := text.find(separator, start)) >= 0:
        parts.append(piecewise.join_bytes([memoryview(text)[start:end]]))
        start = end + len(separator)
    return [*parts, piecewise.join_bytes([memoryview(text)[start:]]) if start else text]


def encode(data: bytes, name: bytes = b"") -> bytes:
    """Frame one line of data."""
    if len(data) > piecewise.LONG:
        return piecewise.join_bytes([encode(b"", name)[:-2], data, b"\n\n"])
    return b"event: %b\ndata: %b\n\n" % (name, data) if name else b"data: %b\n\n" % data
