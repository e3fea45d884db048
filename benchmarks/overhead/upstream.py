"""Just enough HTTP/1.1 to cost far less than any gateway in front of it."""

import asyncio
import re
from typing import Any

import orjson

from benchmarks.gateways import MODEL

STREAM_CHUNKS, CHUNK_SECONDS = 50, 0.01
HOLD = b"hold this stream open"  # in a prompt: send one token, and then nothing

_HEAD = {"id": "sim-1", "created": 1, "model": MODEL}
_USAGE = {"prompt_tokens": 200, "completion_tokens": 100, "total_tokens": 300}


def _plain(body: dict[str, Any]) -> bytes:
    raw = orjson.dumps(body)
    return b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(raw), raw)


def _chunked(data: bytes) -> bytes:
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data)


def _event(**fields: Any) -> bytes:
    return _chunked(orjson.dumps(_HEAD | {"object": "chat.completion.chunk"} | fields))


_MESSAGE = {"index": 0, "message": {"role": "assistant", "content": "word " * 100}, "finish_reason": "stop"}
_COMPLETION = _plain(_HEAD | {"object": "chat.completion", "choices": [_MESSAGE], "usage": _USAGE})
_MODELS = _plain({"object": "list", "data": [{"id": MODEL, "object": "model"}], "model_path": MODEL})
_STREAM_START = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_TOKEN = _event(choices=[{"index": 0, "delta": {"content": "word "}, "finish_reason": None}])
_FINISH = _event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
_STREAM_END = _FINISH + _event(choices=[], usage=_USAGE) + _chunked(b"[DONE]") + b"0\r\n\r\n"


class Upstream(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self.transport, self.buffer = transport, bytearray()

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        head_end = self.buffer.find(b"\r\n\r\n") + 4
        if head_end < 4:
            return
        head = bytes(self.buffer[:head_end]).lower()
        if length := re.search(rb"content-length: *(\d+)", head):
            if len(self.buffer) < head_end + int(length[1]):
                return
        elif b"chunked" in head and not self.buffer.endswith(b"0\r\n\r\n"):
            return
        edges = self.buffer[head_end : head_end + 2000] + self.buffer[-2000:]
        self.buffer.clear()
        if not head.startswith((b"post", b"get")):
            self.transport.close()
        elif HOLD in edges:
            self.transport.write(_STREAM_START + _TOKEN)
        elif b'"stream":true' in edges or b'"stream": true' in edges:
            self.transport.write(_STREAM_START)
            self._emit(STREAM_CHUNKS)
        else:
            self.transport.write(_COMPLETION if head.startswith(b"post") else _MODELS)

    def _emit(self, left: int) -> None:
        if not self.transport.is_closing():
            self.transport.write(_TOKEN if left else _STREAM_END)
            if left:
                asyncio.get_running_loop().call_later(CHUNK_SECONDS, self._emit, left - 1)
