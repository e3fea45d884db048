"""Everything that the gateway uses of aiohttp beyond its documented interface.

Underscored names appear only in this file. pyproject.toml pins the versions that have them, and `check` runs at
start-up, so that another version fails there and not in the middle of a request.
"""

import asyncio
import pkgutil
from functools import partial
from typing import Any, Literal

import aiohttp
from aiohttp import web
from aiohttp._websocket.reader_py import WebSocketDataQueue, WebSocketReader
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection as ClientConnection
from aiohttp.http import HttpProcessingError, RawRequestMessage

from gateway.errors import StartupError

__all__ = [
    "ClientConnection",
    "Connector",
    "HttpProcessingError",
    "ServerProtocol",
    "ServerSocket",
    "check",
    "detach_parser",
]

_QUEUED_FRAME_BYTES = 256 << 10  # as aiohttp has it

# By class. Those without an underscore are undocumented, and are also used elsewhere in this package.
UNDOCUMENTED = {
    "aiohttp.web:RequestHandler": (
        "_buffer_paused",
        "_close",
        "_current_request",
        "_messages",
        "_pause_transport_reading",
        "_payload_parser",
        "_reading_paused",
        "_request_count",
        "_resume_transport_reading",
        "_task_handler",
        "_waiter",
        "close",
        "force_close",
        "resume_reading",
        "writing_paused",
    ),
    "aiohttp.web:WebSocketResponse": (
        "_close_transport",
        "_max_msg_size",
        "_parser",
        "_post_start",
        "_reader",
        "_writer",
        "_ws_protocol",
    ),
    "aiohttp._websocket.reader_py:WebSocketReader": ("_handle_frame", "_max_fragments", "_partial"),
    "aiohttp.client_proto:ResponseHandler": (
        "_parser",
        "_payload",
        "read",
        "set_exception",
        "set_response_params",
        "should_close",
    ),
    "aiohttp:BaseConnector": ("_factory",),
    "aiohttp:ClientRequest": ("connection_key", "is_ssl"),
}


def check() -> None:
    missing = [
        f"{owner}.{name}"
        for owner, names in UNDOCUMENTED.items()
        for name in names
        if not _has(pkgutil.resolve_name(owner), name)
    ]
    if missing:
        raise StartupError(
            f"aiohttp {aiohttp.__version__} is not supported: it lacks {', '.join(missing)}. "
            "Install the version that Warmgate requires; `pip check` names it."
        )


def _has(owner: Any, name: str) -> bool:
    """An attribute that is not in `__slots__` shows only in the code that sets it."""
    return hasattr(owner, name) or ("__slots__" not in vars(owner) and name in owner.__init__.__code__.co_names)


class ServerProtocol(web.RequestHandler):
    """aiohttp's side of a client's connection, with its state made public."""

    __slots__ = ()

    def connection_lost(self, error: BaseException | None) -> None:
        super().connection_lost(error)
        self._messages.clear()  # the bodies of pipelined requests lead back here, and that cycle would keep them

    @property
    def current_request(self) -> web.BaseRequest | None:
        return self._current_request

    @property
    def request_count(self) -> int:
        return self._request_count

    @property
    def awaits_request(self) -> bool:
        return self._waiter is not None and not self._waiter.done()

    @property
    def newest_body(self) -> aiohttp.StreamReader | None:
        """That of the last request that has been parsed, if it has yet to be given to a handler."""
        return self._messages[-1][1] if self._messages else None

    @property
    def reading_paused(self) -> bool:
        return self._reading_paused

    @property
    def is_full(self) -> bool:
        """Whether aiohttp has stopped reading until a handler takes what has come."""
        return self._reading_paused or self._buffer_paused

    def stop_reading(self) -> None:
        self._pause_transport_reading()

    def read_again(self) -> None:
        self._resume_transport_reading()

    def may_read_again(self) -> bool:
        """Asked whenever aiohttp has room."""
        return True

    def _resume_transport_reading(self) -> None:
        if self.may_read_again():
            super()._resume_transport_reading()

    def discard_input(self) -> None:
        """Drop any unfinished WebSocket frame, and all that comes from now on."""
        self.close()
        self._payload_parser = None
        self.resume_reading()

    @property
    def closes_after_reply(self) -> bool:
        return self._close

    def malformed_body(self) -> aiohttp.StreamReader | None:
        """The body in which the parser has just given up. aiohttp would leave its reader waiting."""
        if not self._messages or isinstance(self._messages[-1][0], RawRequestMessage):
            return None
        bodies = [body for _, body in self._messages]
        if self._current_request is not None:
            bodies.append(self._current_request.content)
        return next((body for body in bodies if not body.is_eof()), None)

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        """aiohttp would quote the line that it could not parse, which may hold a key."""
        if not isinstance(exc, HttpProcessingError) or request.writer.output_size:
            return super().handle_error(request, status, exc, message)
        response = web.Response(status=status, text="The request is not valid HTTP, or one of its lines is too long.")
        response.force_close()
        return response

    def cancel_request(self) -> None:
        if self._current_request is not None and self._task_handler is not None:
            self._task_handler.cancel()


class _FrameReader(WebSocketReader):
    """It gathers a message as it comes. The compiled reader copies all of it three times, in one call, at its end."""

    def __init__(self, queue: WebSocketDataQueue, max_bytes: int) -> None:
        super().__init__(queue, max_bytes, compress=False, decode_text=False)
        self._max_fragments = 16

    def _handle_frame(self, fin: bool, opcode: int, payload: bytes | bytearray, compressed: int) -> None:
        if fin and opcode == aiohttp.WSMsgType.CONTINUATION:
            self._partial += payload
            payload, self._partial = self._partial, bytearray()
        super()._handle_frame(fin, opcode, payload, compressed)


class ServerSocket(web.WebSocketResponse[Literal[False]]):
    """A WebSocket whose text frames come as bytes, and whose connection stays open until its handler returns."""

    def _post_start(self, request: web.BaseRequest, protocol: str | None, writer: Any) -> None:
        """As aiohttp's, for a socket with no heartbeat and no compression."""
        self._ws_protocol, self._writer = protocol, writer
        self._reader = WebSocketDataQueue(request.protocol, _QUEUED_FRAME_BYTES, loop=asyncio.get_running_loop())
        self._parser = _FrameReader(self._reader, self._max_msg_size)
        request.protocol.set_parser(self._parser)
        request.protocol.keep_alive(False)

    def _close_transport(self) -> None:
        pass


class _ReplyProtocol(ResponseHandler):
    def set_exception(self, error: BaseException, *cause: BaseException) -> None:
        """aiohttp tells only whoever waits for a reply's head, and would leave the reader of its body waiting."""
        super().set_exception(error, *cause)
        body = self._payload
        if isinstance(error, HttpProcessingError) and body is not None and not body.is_eof():
            body.set_exception(error)


class Connector(aiohttp.TCPConnector):
    """With its connections, a malformed chunk fails the reply at once."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._factory = partial(_ReplyProtocol, loop=asyncio.get_running_loop())  # type: ignore[assignment]


def detach_parser(protocol: ResponseHandler) -> None:
    """With no parser, aiohttp sets aside whatever comes unasked, and then says that the connection should be closed."""
    protocol._parser = None
