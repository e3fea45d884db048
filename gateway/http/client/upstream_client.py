"""HTTP to upstreams. aiohttp's exceptions end here: they quote URLs, which may hold keys.

This uses aiohttp's connector (DNS, TLS, proxies) and its parser, but not its session, which costs as
much again for what a gateway must not do: keep cookies, which would cross tenants, and follow redirects, which would
carry keys to other hosts.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Self

import aiohttp
from multidict import CIMultiDictProxy
from yarl import URL

from gateway import __version__
from gateway.http.aiohttp_internals import Connector, HttpProcessingError
from gateway.http.client.connection_pool import ConnectionPool, PooledConnection
from gateway.http.client.splice import Splice
from gateway.transport import (
    CONNECT_TIMEOUT,
    IDLE_CONNECTION_SECONDS,
    PAUSED_SECONDS,
    LocalError,
    Progress,
    UpstreamError,
    is_own_request_id,
    local_shortage,
    new_request_id,
)
from providers.failures import Failure, FailureKind, broken
from providers.url_login import split_login

_NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, aiohttp.EofStream, OSError, TimeoutError)
_DROPPED = broken("dropped the connection, or sent something that is not HTTP")
_CROSSED = broken("sent the reply to another request")
_LINGER_SECONDS = 1.0
_OWN_HEADERS = {"user-agent": f"warmgate/{__version__}", "accept": "*/*", "accept-encoding": "identity"}

log = logging.getLogger(__name__)


class _CrossedReply(aiohttp.ClientConnectionError):
    """It echoes the id of another request of ours, so may hold another tenant's data."""


class Response:
    """An UpstreamResponse. Its connection goes back to the pool when the body has all come."""

    __slots__ = ("_paused", "_pool", "connection", "content", "headers", "status")

    def __init__(
        self,
        pool: ConnectionPool,
        connection: PooledConnection,
        status: int,
        headers: CIMultiDictProxy[str],
        content: aiohttp.StreamReader,
    ) -> None:
        self.connection: PooledConnection | None = connection
        self._pool, self.status, self.headers, self.content = pool, status, headers, content
        self._paused: asyncio.Transport | None = None
        content.on_eof(self._release)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def read(self) -> bytes:
        if self._paused:
            self._resume()
        try:
            return await self.content.readany()
        except _NETWORK_ERRORS:
            raise UpstreamError(_DROPPED) from None

    async def read_up_to(self, limit: int) -> tuple[bytes, bool]:
        content, pieces, size = self.content, [], 0
        while piece := await self.read():
            pieces.append(piece)
            if (size := size + len(piece)) > limit:
                return b"".join(pieces)[:limit], False
            if content.at_eof() and not content.exception():
                break
        return b"".join(pieces), True

    async def flow(self, on_chunk: Callable[[bytes], bytes | None]) -> bytes:
        self._resume()
        transport = self.connection.transport if self.connection else None
        if transport is None or transport.is_closing():
            return b""
        try:
            return await Splice(transport, self.content, on_chunk).run()
        except _NETWORK_ERRORS:
            raise UpstreamError(_DROPPED) from None

    def pause(self) -> None:
        if self.connection and (transport := self.connection.transport) and transport.is_reading():
            transport.pause_reading()
            self._paused = transport

    def _resume(self) -> None:
        transport, self._paused = self._paused, None
        if transport and not transport.is_closing():
            transport.resume_reading()

    def close(self, *, linger: bool = False) -> None:
        if not (connection := self.connection):
            return
        if linger:
            self._resume()
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.close)
        else:
            self.connection = None
            connection.abort()
            self.content.set_exception(aiohttp.ClientConnectionError())  # it drops `_release`, and so a cycle

    def _release(self) -> None:
        if connection := self.connection:
            self.connection = None
            if self._paused:
                self._resume()
            self._pool.put(connection)


class _Target(NamedTuple):
    origin: Hashable
    request: aiohttp.ClientRequest  # never sent: it tells the connector where to connect
    request_line: str
    headers: dict[str, str]


def _keepalive_socket(address: Any) -> socket.socket:
    """A silent stream must not look dead to a NAT, and a dead peer must not look silent for ever."""
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock


class UpstreamClient:
    """The Transport."""

    def __init__(
        self, tls: ssl.SSLContext | bool = True, proxy_for: Callable[[URL], URL | None] = lambda _: None
    ) -> None:
        self._loop, self._proxy_for = asyncio.get_running_loop(), proxy_for
        self._connector = Connector(force_close=True, limit=0, socket_factory=_keepalive_socket, ssl=tls)
        self._pool = ConnectionPool()
        self._target = lru_cache(maxsize=4096)(self._make_target)

    async def close(self) -> None:
        self._pool.close()
        await self._connector.close()

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        connect: float,
        progress: Progress,
        keep: float = IDLE_CONNECTION_SECONDS,
    ) -> Response:
        target = self._target(method, url)
        fields = {**target.headers, **headers}
        request_id = fields.get("x-request-id") or fields.setdefault("x-request-id", new_request_id("poll"))
        if body or method == "POST":
            fields["content-length"] = str(len(body or b""))
        head = "\r\n".join([target.request_line, *map(": ".join, fields.items()), "\r\n"])
        if not head.count("\n") == head.count("\r") == len(fields) + 2:
            raise ValueError("a header holds a line break")
        message = [head.encode(errors="surrogateescape"), body or b""]
        try:
            if connection := self._pool.take(target.origin):
                try:
                    return await self._exchange(connection, message, request_id, progress, keep)
                except aiohttp.ClientConnectionError:
                    # The connection had gone bad while idle. If it had not, the upstream may bill this request twice.
                    progress.connected = False
            return await self._exchange(await self._connect(target, connect), message, request_id, progress, keep)
        except _CrossedReply:
            raise UpstreamError(_CROSSED) from None
        except _NETWORK_ERRORS:
            raise UpstreamError(_DROPPED) from None

    async def _connect(self, target: _Target, seconds: float) -> PooledConnection:
        timeout = aiohttp.ClientTimeout(total=None, connect=seconds, ceil_threshold=1e9)
        due = self._loop.time() + seconds
        try:
            return PooledConnection(target.origin, await self._connector.connect(target.request, [], timeout))
        except _NETWORK_ERRORS as error:
            if shortage := local_shortage(error):
                self._pool.close()  # idle connections hold descriptors too
                raise shortage from None
            if isinstance(error, TimeoutError) and self._loop.time() - due > PAUSED_SECONDS:
                raise LocalError("was held up while it was connecting") from None
            raise UpstreamError(_connect_failure(error)) from None

    async def _exchange(
        self, connection: PooledConnection, message: list[bytes], request_id: str, progress: Progress, keep: float
    ) -> Response:
        progress.connected, connection.keep = True, keep
        try:
            if connection.transport is None or connection.transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            connection.transport.writelines(message)
            while True:
                reply, content = await connection.protocol.read()
                if (echo := reply.headers.get("x-request-id", request_id)) != request_id and is_own_request_id(echo):
                    log.warning("An upstream answered request %s with the reply to another", request_id)
                    raise _CrossedReply
                if reply.code >= 200 or reply.code == 101:  # the others only say that the real one is coming
                    return Response(self._pool, connection, reply.code, reply.headers, content)
        except BaseException:
            connection.abort()
            raise

    def _make_target(self, method: str, url: str) -> _Target:
        parsed = URL(url, encoded=True)
        proxy = self._proxy_for(parsed)
        request = aiohttp.ClientRequest(method, parsed, loop=self._loop, proxy=proxy)
        origin = request.connection_key
        headers = {"host": request.headers["host"]} | _OWN_HEADERS
        if not proxy or request.is_ssl():  # for TLS, the connector makes a tunnel through the proxy
            return _Target(origin, request, f"{method} {parsed.raw_path_qs} HTTP/1.1", headers)
        if proxy.user:
            headers["proxy-authorization"] = split_login(str(proxy))[1]["authorization"]
        return _Target(origin, request, f"{method} {parsed} HTTP/1.1", headers)


def _connect_failure(error: BaseException) -> Failure:
    if isinstance(error, TimeoutError):
        return CONNECT_TIMEOUT
    if isinstance(error, aiohttp.ClientSSLError):
        return Failure(FailureKind.CONNECT, "failed the TLS handshake")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return Failure(FailureKind.CONNECT, "has a host name that does not resolve")
    return Failure(FailureKind.CONNECT, "could not be connected to")
