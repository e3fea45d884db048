"""Calls to Redis by hash slot, whatever its topology."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

from redis.exceptions import AskError, AuthenticationError, MovedError, NoScriptError, ReadOnlyError, ResponseError

from gateway.errors import StartupError
from gateway.state.contract import Unavailable
from gateway.state.redis.address import Address
from gateway.state.redis.layout import Keys
from gateway.state.redis.pipe import FAILED, Argument, Command, Hooks, Pipe, describe
from gateway.state.redis.scripts import Script
from gateway.state.redis.topology import Cluster, Single

_MAX_RESENDS = 4
_LOG_EVERY = 10.0

log = logging.getLogger(__name__)


class Link:
    def __init__(self, address: Address, timeout: float, timed: Callable[[str, float], None] = lambda *_: None) -> None:
        self.on_reconnect: list[Callable[[], object]] = []
        self.refusals = 0  # calls that a live server would not carry out
        self._address = address
        hooks = Hooks(self._refused, self._changed, timed)
        self._topology = (Cluster if address.kind == "cluster" else Single)(address, timeout, hooks)
        self._loop = asyncio.get_running_loop()
        self._redirects: set[asyncio.Task[None]] = set()
        self._logged_at = -_LOG_EVERY

    async def start(self) -> None:
        """A Redis that is away may come back, so only a refusal stops the gateway from starting."""
        fault = await self._topology.start()
        if isinstance(fault, AuthenticationError | ResponseError):
            await self.close()
            raise StartupError(f"Redis at {self._address}: {describe(fault)}")
        if fault:
            log.warning("Redis at %s is away (%s); starting without it", self._address, describe(fault))

    async def close(self) -> None:
        for task in self._redirects:
            task.cancel()
        await self._topology.close()

    @property
    def up(self) -> bool:
        return self._topology.up

    def run(
        self, script: Script, keys: Keys, *arguments: Argument, on_failure: Callable[[], object] | None = None
    ) -> asyncio.Future[Any]:
        """Send a script now. The result is its reply or FAILED, and need not be awaited."""
        command = (b"EVALSHA", script.sha, len(keys.names), *keys.names, *arguments)
        return self._send(Command(command, self._loop.create_future(), keys.slot, script, on_failure))

    def command(self, name: str, keys: Keys, *arguments: Argument) -> asyncio.Future[Any]:
        """Like `run`, for a plain command whose keys come first."""
        return self._send(Command((name, *keys.names, *arguments), self._loop.create_future(), keys.slot))

    def _send(self, command: Command) -> asyncio.Future[Any]:
        if pipe := self._topology.pipe_for(command.slot):
            pipe.send(command)
        else:
            command.fail()
        return command.result

    def _changed(self, pipe: Pipe) -> None:
        for listener in self.on_reconnect if pipe.up else ():
            listener()

    def _refused(self, pipe: Pipe, command: Command, refusal: ResponseError) -> None:
        """A redirected or unknown script has not run, so it is safe to send again. Nothing else is."""
        command.resends += 1
        # A cancelled call's release may be on its way already, and a resend would come after it.
        resend = command.resends <= _MAX_RESENDS and not command.result.cancelled()
        if isinstance(refusal, NoScriptError) and command.script and resend:
            command.arguments = (b"EVAL", command.script.source, *command.arguments[2:])
            pipe.send(command)
        elif isinstance(refusal, AskError) and isinstance(self._topology, Cluster) and resend:
            task = asyncio.create_task(self._redirect(self._topology, command, refusal))
            self._redirects.add(task)
            task.add_done_callback(self._redirects.discard)
        else:
            self.refusals += 1
            command.fail()
            if isinstance(refusal, ReadOnlyError) or "READONLY" in str(refusal):
                pipe.drop(refusal)  # demoted: the primary is elsewhere now
            elif time.monotonic() - self._logged_at >= _LOG_EVERY:
                self._logged_at = time.monotonic()
                hint = "; for a Cluster, use redis+cluster://" if isinstance(refusal, MovedError) else ""
                log.error("Redis at %s refused a call: %s%s", pipe.name, describe(refusal), hint)

    async def _redirect(self, cluster: Cluster, command: Command, refusal: AskError) -> None:
        pipe = cluster.pipe_to(refusal.node_addr)
        await pipe.ready()
        if command.result.cancelled():
            command.fail()
            return
        if isinstance(refusal, MovedError):
            cluster.moved(command.slot, pipe)
        else:
            pipe.send(Command(("ASKING",), self._loop.create_future()))
        pipe.send(command)


async def answer(result: asyncio.Future[Any]) -> Any:
    """The reply to a call that has nothing to fall back on."""
    if (reply := await result) is FAILED:
        raise Unavailable
    return reply
