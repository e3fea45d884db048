"""Listening sockets."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable
from typing import Any

from aiohttp import web

from gateway import background
from gateway.errors import StartupError
from gateway.http.server.connections import Connection, Connections

_BACKLOG = 4096
_UNSENT_BYTES = 128 << 10  # in the kernel, for each client; it would take megabytes for one that does not read
_TLS_FAREWELL_SECONDS = 3600  # it includes sending the rest of the reply; the sweep ends it sooner
_TURNS_BETWEEN, _MOST_SECONDS_BETWEEN = 16, 0.01  # two handshakes
_RETRY_SECONDS = 0.1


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


class _PacedServer:
    """Accepts a connection every few turns of the event loop, where the loop's own server takes one in each.

    A TLS handshake takes milliseconds, and a request on an open connection needs dozens of turns. Empty turns take
    microseconds, so this hardly slows a burst of new connections.
    """

    def __init__(self, sock: socket.socket, take: Callable[[socket.socket], object]) -> None:
        self._sock, self._take, self._loop = sock, take, asyncio.get_running_loop()
        sock.listen(_BACKLOG)
        self._next: asyncio.Handle = self._loop.call_soon(self._wait, 0, 0.0)

    def close(self) -> None:
        self._next.cancel()
        self._loop.remove_reader(self._sock)

    def _wait(self, turns: int, until: float) -> None:
        if turns and self._loop.time() < until:
            self._next = self._loop.call_soon(self._wait, turns - 1, until)
        else:
            self._loop.add_reader(self._sock, self._accept)

    def _accept(self) -> None:
        self._loop.remove_reader(self._sock)
        try:
            self._take(self._sock.accept()[0])
        except OSError:  # such as a lack of descriptors
            self._next = self._loop.call_later(_RETRY_SECONDS, self._wait, 0, 0.0)
        else:
            self._wait(_TURNS_BETWEEN, self._loop.time() + _MOST_SECONDS_BETWEEN)


class Listener:
    def __init__(self, app: web.Application, connections: Connections, tls: ssl.SSLContext | None = None) -> None:
        self.name = ""  # its URL
        # A client that leaves must cancel its upstream call. The drain comes before the runner's own shutdown.
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        self._connections = connections
        self._servers: list[tuple[asyncio.Server | _PacedServer, socket.socket]] = []
        self._opening: set[asyncio.Task[None]] = set()
        self._late: list[asyncio.Task[None]] = []  # those that were accepted on stopping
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
            # A batch job opens its connections and then says hello on all. Pacing must wait for that hello.
            options["TCP_DEFER_ACCEPT"] = int(self._connections.limits.header_timeout)
        for sock in bind(host, port, shared=shared):
            for name, value in options.items():
                with contextlib.suppress(AttributeError, OSError):
                    sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
            try:
                server = await self._serve(sock)
            except OSError as error:
                sock.close()
                raise StartupError(f"Cannot listen on {host}:{port}: {error.strerror}") from None
            self._servers.append((server, sock))
            self.name = url_of(host, sock.getsockname()[1], bool(self._tls))

    def stop(self) -> None:
        """Refuse new connections. Those that the kernel has already accepted are served: closing would reset them."""
        while self._servers:
            server, sock = self._servers.pop()
            server.close()
            with sock, contextlib.suppress(OSError):
                for _ in range(_BACKLOG):
                    self._late.append(self._take(sock.accept()[0]))

    @property
    def is_accepting(self) -> bool:
        return bool(self._servers) or not all(task.done() for task in self._late)

    async def close(self) -> None:
        self.stop()
        for task in self._opening:
            task.cancel()
        await asyncio.gather(*self._opening, return_exceptions=True)
        await self._runner.cleanup()

    async def _serve(self, sock: socket.socket) -> asyncio.Server | _PacedServer:
        if self._tls:
            return _PacedServer(sock, self._take)
        return await asyncio.get_running_loop().create_server(self._connection, sock=sock.dup(), backlog=_BACKLOG)

    def _take(self, client: socket.socket) -> asyncio.Task[None]:
        task = background.run_once(self._open(client))
        self._opening.add(task)
        task.add_done_callback(self._opening.discard)
        return task

    async def _open(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError):  # the handshake failed, or the client left
            await asyncio.get_running_loop().connect_accepted_socket(self._connection, client, **self._tls)

    def _connection(self) -> Connection:
        assert self._runner.server
        return Connection(self._runner.server, self._connections)
