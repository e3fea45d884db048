"""Listening sockets."""

import asyncio
import contextlib
import socket
import ssl
from typing import Any

from aiohttp import web

from gateway.errors import StartupError
from gateway.http.server.connections import Connection, Connections

_BACKLOG = 4096
_UNSENT_BYTES = 128 << 10  # in the kernel, for each client; it would take megabytes for one that does not read
_TLS_FAREWELL_SECONDS = 3600  # it includes sending the rest of the reply; the sweep ends it sooner


def bind(host: str, port: int, *, shared: bool = False) -> list[socket.socket]:
    """A socket for each of the host's addresses. The kernel spreads connections over those that are `shared`."""
    sockets: list[socket.socket] = []
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, kind, protocol, _, address in dict.fromkeys(found):
            try:
                sockets.append(sock := socket.socket(family, kind, protocol))
            except OSError:
                if sockets or family != found[-1][0]:
                    continue  # a kernel without IPv6
                raise
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if shared:
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            if family == socket.AF_INET6:
                sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            sock.bind((address[0], port, *address[2:]))
            sock.setblocking(False)
            port = sock.getsockname()[1]
    except OSError as error:
        for sock in sockets:
            sock.close()
        raise StartupError(f"Cannot listen on {host}:{port}: {error.strerror}") from None
    return sockets


def url_of(host: str, port: int, tls: bool) -> str:
    return f"{'https' if tls else 'http'}://{host_and_port(host, port)}"


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Listener:
    def __init__(self, app: web.Application, connections: Connections, tls: ssl.SSLContext | None = None) -> None:
        self.name = ""  # its URL
        # A client that leaves must cancel its upstream call. The drain comes before the runner's own shutdown.
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        self._connections = connections
        self._servers: list[tuple[asyncio.Server, socket.socket]] = []
        self._late: list[asyncio.Task[Any]] = []
        self._tls: dict[str, Any] = {}
        if tls:
            self._tls = {
                "ssl": tls,
                "ssl_handshake_timeout": connections.limits.header_timeout,
                "ssl_shutdown_timeout": _TLS_FAREWELL_SECONDS,
            }

    async def start(self, host: str, port: int, *, send_timeout: float = 60, shared: bool = False) -> None:
        await self._runner.setup()
        # Accepted sockets inherit these. Only the kernel can tell a stalled reader from a slow one under TLS.
        options = {"TCP_USER_TIMEOUT": int(send_timeout * 1000), "TCP_NOTSENT_LOWAT": _UNSENT_BYTES}
        if self._tls:
            # The loop accepts one connection in each turn. If that waits for the client's hello, it also makes one
            # handshake in each, where a batch job's thousands would take seconds of a single turn.
            options["TCP_DEFER_ACCEPT"] = int(self._connections.limits.header_timeout)
        for sock in bind(host, port, shared=shared):
            for name, value in options.items():
                with contextlib.suppress(AttributeError, OSError):
                    sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
            try:
                server = await asyncio.get_running_loop().create_server(
                    self._connection, sock=sock.dup(), backlog=_BACKLOG, **self._tls
                )
            except OSError as error:
                sock.close()
                raise StartupError(f"Cannot listen on {host}:{port}: {error.strerror}") from None
            self._servers.append((server, sock))
            self.name = url_of(host, sock.getsockname()[1], bool(self._tls))

    def stop(self) -> None:
        """Refuse new connections. Those that the kernel has already accepted are served: closing would reset them."""
        loop = asyncio.get_running_loop()
        while self._servers:
            server, sock = self._servers.pop()
            server.close()
            with sock, contextlib.suppress(OSError):
                for _ in range(_BACKLOG):
                    accepting = loop.connect_accepted_socket(self._connection, sock.accept()[0], **self._tls)
                    self._late.append(asyncio.create_task(accepting))

    @property
    def is_accepting(self) -> bool:
        return bool(self._servers) or not all(task.done() for task in self._late)

    async def close(self) -> None:
        self.stop()
        for task in self._late:
            task.cancel()
        await asyncio.gather(*self._late, return_exceptions=True)
        await self._runner.cleanup()

    def _connection(self) -> Connection:
        assert self._runner.server
        return Connection(self._runner.server, self._connections)
