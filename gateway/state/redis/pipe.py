"""One connection to one Redis server, shared by all requests.

The calls of one event-loop turn go out in one write, and replies come back in order. A server that stops
answering trips the breaker: every call fails at once until a new connection has been proved.
"""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import hiredis
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import AuthenticationError, RedisError, ResponseError
from tenacity import AsyncRetrying, retry_if_exception_type, wait_random_exponential

from gateway.state.redis import scripts

MAX_WAITING = 100_000  # calls sent and not answered
FAILED: Any = object()  # the result of a call that Redis did not answer, or refused
CONNECTION_ERRORS = (RedisError, OSError, TimeoutError)
_GRACE = 0.1  # a late reply may be this process's own fault, and waiting in the socket
_MAX_BACKLOG = 10  # timeouts that a server may be behind by, though it still answers

Argument = bytes | str | int | float
pack_command: Callable[[Any], bytes] = hiredis.pack_command  # its own stub allows only one argument
log = logging.getLogger(__name__)


@dataclass(slots=True)
class Command:
    arguments: tuple[Argument, ...]
    result: asyncio.Future[Any]
    slot: int = 0
    script: scripts.Script | None = None
    on_failure: Callable[[], object] | None = None
    sent_at: float = 0.0
    resends: int = 0

    def fail(self) -> None:
        if not self.result.done():
            self.result.set_result(FAILED)
        if self.on_failure:
            self.on_failure()


@dataclass(frozen=True, slots=True)
class Hooks:
    refused: Callable[["Pipe", Command, ResponseError], None]  # owns the command from then on
    changed: Callable[["Pipe"], None]  # it went up or down
    timed: Callable[[str, float], None]


class Pipe:
    def __init__(
        self, name: str, dial: Callable[[], Awaitable[AbstractConnection]], timeout: float, hooks: Hooks
    ) -> None:
        self.name = name
        self.up = False
        self.fault: BaseException | None = None
        self.dial, self._timeout, self._hooks = dial, timeout, hooks
        self._unsent: list[bytes] = []
        self._waiting: deque[Command] = deque()
        self._has_unsent = asyncio.Event()
        self._broken = asyncio.Event()
        self._tried = asyncio.Event()
        self._answered_at = 0.0
        self._task = asyncio.create_task(self._run())

    async def ready(self) -> bool:
        """Wait for the first attempt to connect."""
        await self._tried.wait()
        return self.up

    def send(self, command: Command) -> None:
        if not self.up or len(self._waiting) >= MAX_WAITING:
            command.fail()
            return
        self._unsent.append(pack_command(command.arguments))
        command.sent_at = perf_counter()
        self._waiting.append(command)
        self._has_unsent.set()

    def drop(self, fault: BaseException) -> None:
        """Give this connection up, and make another."""
        if self.up:
            self.up, self.fault = False, fault
            self._broken.set()
            self._fail_waiting()
            log.warning("Redis at %s is away (%s); serving from this process's own state", self.name, describe(fault))
            self._hooks.changed(self)

    async def close(self) -> None:
        self.up = False
        self._tried.set()
        self._task.cancel()
        await asyncio.wait([self._task])
        self._fail_waiting()

    def _fail_waiting(self) -> None:
        self._unsent.clear()
        while self._waiting:
            self._waiting.popleft().fail()

    async def _run(self) -> None:
        while True:
            connect = AsyncRetrying(retry=retry_if_exception_type(Exception), wait=wait_random_exponential(0.05, max=1))
            connection: AbstractConnection = await connect(self._connect)
            if self.fault:
                log.warning("Redis at %s is back", self.name)
            self.up, self.fault = True, None
            self._broken.clear()
            self._tried.set()
            jobs = (self._write(connection), self._read(connection), self._watch())
            tasks = [asyncio.create_task(self._guarded(job)) for job in jobs]
            try:
                self._hooks.changed(self)
                await self._broken.wait()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
                await hang_up(connection)
            await asyncio.sleep(0.05)  # a server that accepts and then refuses must not make this loop spin

    async def _connect(self) -> AbstractConnection:
        connection = None
        try:
            async with asyncio.timeout(max(2.0, self._timeout)):
                connection = await self.dial()
                await connection.connect()  # type: ignore[no-untyped-call]
                await _require_primary(connection)
                loads = [pack_command(("SCRIPT", "LOAD", script.source)) for script in scripts.ALL]
                await connection.send_packed_command(loads, check_health=False)
                for _ in loads:
                    await connection.read_response()
        except BaseException as fault:
            self.fault = fault
            self._tried.set()
            if connection:
                await hang_up(connection)
            raise
        return connection

    async def _guarded(self, job: Awaitable[None]) -> None:
        try:
            await job
        except Exception as fault:
            self.drop(fault)

    async def _write(self, connection: AbstractConnection) -> None:
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            if self._unsent and self.up:
                batch, self._unsent = b"".join(self._unsent), []
                await connection.send_packed_command(batch, check_health=False)

    async def _read(self, connection: AbstractConnection) -> None:
        waiting, timed = self._waiting, self._hooks.timed
        while True:
            try:
                reply = await connection.read_response()
            except ResponseError as refusal:
                reply = refusal
            if not self.up:
                return
            command = waiting.popleft()
            self._answered_at = now = perf_counter()
            if isinstance(reply, ResponseError):
                self._hooks.refused(self, command, reply)
                continue
            if command.script:
                timed(command.script.name, now - command.sent_at)
            if not command.result.done():
                command.result.set_result(reply)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(self._timeout / 5)
            if self._is_late():
                await asyncio.sleep(_GRACE)
                if self._is_late():
                    raise TimeoutError

    def _is_late(self) -> bool:
        if not self._waiting:
            return False
        now, oldest = perf_counter(), self._waiting[0].sent_at
        return now - max(oldest, self._answered_at) > self._timeout or now - oldest > _MAX_BACKLOG * self._timeout


async def _require_primary(connection: AbstractConnection) -> None:
    """A replica takes connections and scripts, and refuses only writes. HELLO tells, and needs no permission."""
    await connection.send_command("HELLO", 2)
    try:
        fields = await connection.read_response()
    except ResponseError:  # a proxy may not know it
        return
    if dict(zip(fields[::2], fields[1::2], strict=False)).get(b"role") == b"replica":
        raise ConnectionError("it is a read-only replica")


async def hang_up(connection: AbstractConnection) -> None:
    with contextlib.suppress(*CONNECTION_ERRORS):
        await connection.disconnect(nowait=True)


def describe(fault: BaseException | None) -> str:
    if isinstance(fault, AuthenticationError):
        return "it refused the user name or password"
    if isinstance(fault, TimeoutError):
        return "no answer in time"
    return str(fault)[:200] or type(fault).__name__
