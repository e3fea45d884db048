"""What the engine needs of the network, on both sides. `gateway.http` provides it over HTTP."""

import errno
import os
import random
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, Self

from msgspec import Struct

from gateway.errors import GatewayError
from providers.credentials import CredentialError
from providers.failures import ErrorRule, Failure, FailureKind, Scope
from providers.formats.common.relay import Relay

EVENT_STREAM = "text/event-stream"
JSON = "application/json"
CONNECT_TIMEOUT = Failure(FailureKind.CONNECT, "did not accept a connection in time", 504)
IDLE_CONNECTION_SECONDS = 4.0  # short enough for any server
PAUSED_SECONDS = 1.0  # a timer that is this late shows that the process was not running

_PROCESS_MARK = secrets.token_hex(4)
_SHORTAGES = {
    errno.EMFILE: "has run out of file descriptors",
    errno.ENFILE: "has run out of file descriptors",
    errno.ENOBUFS: "has run out of memory for sockets",
    errno.ENOMEM: "has run out of memory for sockets",
}


def new_request_id(prefix: str) -> str:
    return f"{prefix}_{random.getrandbits(64):016x}{_PROCESS_MARK}"


def is_own_request_id(text: str) -> bool:
    """Whether this process made it. An upstream's own ids may look the same: it may be another gateway."""
    return text.endswith(_PROCESS_MARK)


# ---- Towards the client


class ClientGone(Exception):
    """The client has left, or has stopped reading."""


class ReplySink(Protocol):
    """Where a reply goes. A stream is `begin`, `write` and `end`; a whole reply is `end` alone."""

    headers: dict[str, str]  # may be changed until the reply begins

    @property
    def connected(self) -> bool: ...

    @property
    def blocked(self) -> bool:
        """Whether a write is waiting for the client, so that a stall is the client's doing."""

    async def begin(self, content_type: str, relay: Relay | None) -> None:
        """`relay` lets an error event continue the stream's numbering."""

    def write_now(self, data: bytes) -> bool:
        """Write without waiting, if the client has room. Otherwise return False, and the engine calls `write`."""

    async def write(self, data: bytes) -> None:
        """Wait while the client has no room, which in turn stops the reading of the upstream. Raises ClientGone."""

    async def end(self, data: bytes, content_type: str) -> None: ...

    async def fail(self, error: GatewayError) -> None:
        """Report an error, in the form that fits how far the reply has got."""

    def abort(self) -> None:
        """End without a word."""


# ---- Towards an upstream


class UpstreamError(Exception):
    """An exchange broke down. It replaces the HTTP library's exceptions, which quote URLs that may hold keys."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


class LocalError(UpstreamError):
    """This replica could not make the attempt, which says nothing about the upstream."""

    def __init__(self, cause: str) -> None:
        super().__init__(Failure(FailureKind.CONNECT, f"was not reached, because this replica {cause}"))
        self.cause = cause


def local_shortage(error: BaseException | None = None) -> LocalError | None:
    """Resolvers and credential libraries hide a lack of descriptors behind other errors, so this also tries for one."""
    number = error.errno if isinstance(error, OSError) else None
    if number not in _SHORTAGES:
        try:
            os.close(os.open(os.devnull, os.O_RDONLY))
        except OSError as refusal:
            number = refusal.errno
    return LocalError(_SHORTAGES[number]) if number in _SHORTAGES else None


def sign_in_failure(error: CredentialError) -> Failure:
    return Failure(FailureKind.AUTH, f"cannot be signed in to: {error}", rule=ErrorRule(FailureKind.AUTH, Scope.KEY))


class Progress(Struct):
    """How far a request got."""

    connected: bool = False  # the upstream may have it, and so may bill it


class UpstreamResponse(Protocol):
    """Its reads raise UpstreamError. Close it if you stop before the end of its body."""

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]: ...

    async def read(self) -> bytes:
        """The next piece of the body, or nothing at its end."""

    async def read_up_to(self, limit: int) -> tuple[bytes, bool]:
        """The body, and whether that is all of it."""

    async def flow(self, on_chunk: Callable[[bytes], bytes | None]) -> bytes:
        """Hand each piece to `on_chunk` until the body ends, or it returns output that it could not deal with."""

    def pause(self) -> None:
        """Leave what comes in the socket until the next read, where it costs nothing."""

    def close(self, *, linger: bool = False) -> None:
        """With `linger`, allow a moment for the last bytes, so that the connection can be used again."""

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *_: object) -> None: ...


class Transport(Protocol):
    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        connect: float,
        progress: Progress,
        keep: float = IDLE_CONNECTION_SECONDS,
    ) -> UpstreamResponse:
        """Wait `connect` seconds for a connection, and `keep` it that long for reuse. Raises UpstreamError."""


class Forwarder(Protocol):
    """Someone else's proxy, which holds one request and can send it once."""

    max_fallbacks: int

    @property
    def is_used(self) -> bool: ...

    async def forward(
        self, addresses: Sequence[str], path: str, headers: Mapping[str, str], body: bytes
    ) -> tuple[UpstreamResponse, str | None]:
        """It tries each ip:port in turn. Return the reply, and the address that gave it, if the proxy says."""
