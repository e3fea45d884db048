"""A stream in the three parts that it plays for the engine: the client's request, the upstream, and the client."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from multidict import CIMultiDictProxy
from yarl import URL

from gateway.api.ext_proc import messages
from gateway.api.ext_proc.stream import Side, Stream
from gateway.errors import GatewayError
from gateway.transport import EVENT_STREAM, JSON, ClientGone, UpstreamError
from providers.failures import Failure, FailureKind
from providers.formats.common.relay import Relay
from providers.formats.common.surface import StreamForm
from providers.formats.registry import DEFAULT_SURFACE

_LINGER_SECONDS = 1.0  # for the upstream's last bytes, so that Envoy can use its connection again
_ENVOYS_OWN = ("x-envoy-", "x-forwarded-")
_FRAMING = ("host", "date", "transfer-encoding", "connection")
_DROPPED = Failure(FailureKind.CONNECT, "was cut off by the proxy")


def _is_envoys(name: str) -> bool:
    return name in _FRAMING or name.startswith(_ENVOYS_OWN)


class EnvoyRequest:
    """The client's request, as `Incoming` has it."""

    protocol = None

    def __init__(self, side: Side, body_timeout: float) -> None:
        headers = side.headers.copy()
        self.method = headers.popone(":method", "GET")
        path, _, query = headers.popone(":path", "/").partition("?")
        self.rel_url = URL.build(path=path, query_string=query, encoded=True)
        self.path, self.query = self.rel_url.path, self.rel_url.query
        if authority := headers.popone(":authority", ""):
            headers["host"] = authority
        self.headers = CIMultiDictProxy(headers)
        length = headers.get("content-length", "")
        self.content_length = int(length) if length.isdecimal() and len(length) < 20 else None
        self.body_exists = side.has_body
        self.content = _RequestBody(side, body_timeout)


class _RequestBody:
    def __init__(self, side: Side, timeout: float) -> None:
        self._side, self._timeout = side, timeout

    async def readany(self) -> bytes:
        try:
            async with asyncio.timeout(self._timeout):
                return b"".join(await self._side.body.take())
        except TimeoutError:
            raise GatewayError("request_timeout", f"The body stopped coming for {self._timeout:g} s.") from None

    def at_eof(self) -> bool:
        return self._side.body.is_spent

    def exception(self) -> None:
        return None


class EnvoyForwarder:
    """A Forwarder. Envoy sends what the engine would have sent, so none of the client's own headers go upstream."""

    def __init__(self, stream: Stream, max_fallbacks: int, on_list_refused: Callable[[], None]) -> None:
        self.max_fallbacks = max_fallbacks
        self._stream, self._on_list_refused = stream, on_list_refused

    @property
    def is_used(self) -> bool:
        return self._stream.is_forwarded

    async def forward(
        self, addresses: Sequence[str], path: str, headers: Mapping[str, str], body: bytes
    ) -> "tuple[EnvoyResponse, str | None]":
        stream, request = self._stream, self._stream.request
        stream.is_forwarded = True
        put = {**headers, ":path": path, "accept-encoding": "identity"}
        put["x-envoy-max-retries"] = str(len(addresses) - 1)  # past the end of the list, Envoy would pick for itself
        if request.has_body:
            put["content-length"] = str(len(body))
        stream.outbox.put(messages.headers_response("request", put, request.names_except(_is_envoys), addresses))
        if request.has_body:
            await stream.send(request, body)
            stream.send_end(request)
        await stream.response.has_begun.wait()
        response = EnvoyResponse(stream.response)
        if response.status == 503 and len(addresses) > 1 and stream.served is None:
            self._on_list_refused()
        return response, stream.served


class EnvoyResponse:
    """An UpstreamResponse."""

    def __init__(self, side: Side) -> None:
        self.headers = side.headers
        status = side.headers.get(":status", "")
        self.status = int(status) if status.isdecimal() and len(status) == 3 else 502
        self._side = side

    async def read(self) -> bytes:
        data = b"".join(await self._side.body.take())
        if not (data or self._side.has_ended):
            raise UpstreamError(_DROPPED)
        return data

    async def read_up_to(self, limit: int) -> tuple[bytes, bool]:
        body = bytearray()
        while len(body) <= limit and (piece := await self.read()):
            body += piece
        return bytes(body[:limit]), len(body) <= limit

    async def flow(self, on_chunk: Callable[[bytes], bytes | None]) -> bytes:
        while piece := await self.read():
            if (output := on_chunk(piece)) is not None:
                return output
        return b""

    def pause(self) -> None:
        """Its messages are held back once enough of them are unread."""

    def close(self, *, linger: bool = False) -> None:
        """The connection is Envoy's, which ends it along with the reply."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class EnvoySink:
    """A ReplySink. The reply takes the place of the upstream's, or is an immediate response if there is none."""

    def __init__(self, stream: Stream, request_id: str) -> None:
        self.surface = DEFAULT_SURFACE  # whose shape errors take
        self.form: StreamForm | None = None
        self.headers = {"x-request-id": request_id}
        self.blocked = False
        self._stream, self._side = stream, stream.response
        self._content_type = ""  # once the reply has begun
        self._relay: Relay | None = None
        self._is_ending = False

    @property
    def connected(self) -> bool:
        return self._stream.is_open

    async def begin(self, content_type: str, relay: Relay | None) -> None:
        self._relay = relay
        if not self._content_type:
            self.headers |= {"cache-control": "no-cache", "x-accel-buffering": "no"}
            self._begin(self.form.content_type if self.form else content_type)

    def _begin(self, content_type: str) -> None:
        self._content_type = self.headers["content-type"] = content_type
        if self._side.has_body:
            put, remove = self.headers | {":status": "200"}, self._side.names_except(_is_envoys)
            self._stream.outbox.put(messages.headers_response("response", put, remove))

    def write_now(self, data: bytes) -> bool:
        if not (self._stream.outbox.has_room and self.connected):
            return False
        self._stream.send_now(self._side, self.form.frame(data) if self.form else data)
        return True

    async def write(self, data: bytes) -> None:
        self.blocked = True
        await self._stream.send(self._side, self.form.frame(data) if self.form else data)
        if not self.connected:
            raise ClientGone
        self.blocked = False

    async def end(self, data: bytes, content_type: str, linger: float = _LINGER_SECONDS) -> None:
        if self.form:
            data, content_type = self.form.frame(data) + self.form.end(), self.form.content_type
        if not self._side.has_body:
            self._send_whole(200, data, content_type)
            return
        if not self._content_type:
            self._begin(content_type)
        self._is_ending = True
        await self._stream.send(self._side, data)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(linger):
                while await self._side.body.take():
                    pass
        self._stream.send_end(self._side)
        self._stream.is_answered = True

    async def fail(self, error: GatewayError) -> None:
        if not self._content_type:
            self.headers |= error.headers
            self._send_whole(error.status, error.body(self.surface), JSON)
        elif (self.form or EVENT_STREAM in self._content_type) and not self._is_ending:
            event = self.surface.error_event(error.status, error.code, error.message, error.param, self._relay)
            await self.end(event, EVENT_STREAM, linger=0)
        else:
            self.abort()

    def abort(self) -> None:
        self._stream.close()

    def _send_whole(self, status: int, body: bytes, content_type: str) -> None:
        self.headers["content-type"] = content_type
        self._stream.outbox.put(messages.immediate_response(status, self.headers, body))
        self._stream.is_answered = True
