"""HTTP to upstreams. aiohttp's exceptions end here: they quote URLs, which may hold keys."""

import socket
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from gateway import __version__
from providers.credentials import CredentialError
from providers.failures import Failure, Kind, broken

UPSTREAM_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, TimeoutError, CredentialError)
_IDLE_SECONDS = 4.0  # uvicorn, and so vLLM and SGLang, close an idle connection after 5
_CONNECT_TIMEOUT_STATUS = 504


@dataclass(slots=True)
class Progress:
    """How far a request got."""

    connected: bool = False
    reused: bool = False


_progress: ContextVar[Progress] = ContextVar("progress")


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection = await super().connect(*arguments, **options)
        progress, marks = _progress.get(), vars(connection.protocol)
        progress.connected, progress.reused = True, marks.get("warmgate_used", False)
        marks["warmgate_used"] = True
        return connection


def _keepalive_socket(address: Any) -> socket.socket:
    """A silent stream must not look dead to a NAT, and a dead peer must not look silent for ever."""
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock


def _session(**pooling: Any) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=_Connector(limit=0, socket_factory=_keepalive_socket, **pooling),
        cookie_jar=aiohttp.DummyCookieJar(),  # cookies would cross tenants
        headers={"user-agent": f"warmgate/{__version__}", "accept-encoding": "identity"},
        max_field_size=1 << 16,
    )


@lru_cache(maxsize=4096)
def _parsed(url: str) -> URL:
    return URL(url, encoded=True)


@lru_cache(maxsize=64)
def _timeout(connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=connect, ceil_threshold=1e9)


class UpstreamClient:
    def __init__(self) -> None:
        self._pooled = _session(keepalive_timeout=_IDLE_SECONDS)
        self._fresh = _session(force_close=True)

    async def close(self) -> None:
        await self._pooled.close()
        await self._fresh.close()

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, connect: float, progress: Progress
    ) -> aiohttp.ClientResponse:
        _progress.set(progress)
        # Redirects are not followed: aiohttp would carry `x-api-key` to another host.
        options: dict[str, Any] = {
            "data": body,
            "headers": headers,
            "timeout": _timeout(connect),
            "allow_redirects": False,
        }
        try:
            return await self._pooled.request(method, _parsed(url), **options)
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError):
            if not progress.reused:
                raise
        # The pooled connection had died while idle. If it had not, the upstream may bill this request twice.
        progress.connected = False
        return await self._fresh.request(method, _parsed(url), **options)


async def read_up_to(response: aiohttp.ClientResponse, limit: int) -> tuple[bytes, bool]:
    """The body, and whether that is all of it."""
    pieces, size = [], 0
    while piece := await response.content.readany():
        pieces.append(piece)
        if (size := size + len(piece)) > limit:
            return b"".join(pieces)[:limit], False
    return b"".join(pieces), True


def failure_of(error: BaseException, progress: Progress) -> Failure:
    if isinstance(error, CredentialError):
        return Failure(Kind.AUTH, f"cannot be signed in to: {error}")
    if progress.connected:
        return broken("dropped the connection, or sent something that is not HTTP")
    if isinstance(error, TimeoutError):
        return Failure(Kind.CONNECT, "did not accept a connection in time", _CONNECT_TIMEOUT_STATUS)
    if isinstance(error, aiohttp.ClientSSLError):
        return Failure(Kind.CONNECT, "failed the TLS handshake")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return Failure(Kind.CONNECT, "has a host name that does not resolve")
    return Failure(Kind.CONNECT, "could not be connected to")
