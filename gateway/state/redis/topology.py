"""Which server has a slot: the only one, Sentinel's primary, or a Cluster's shard."""

import asyncio
import contextlib
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.crc import REDIS_CLUSTER_HASH_SLOTS
from redis.exceptions import ConnectionError as RedisConnectionError

from gateway.state.redis.address import Address, Node
from gateway.state.redis.pipe import CONNECTION_ERRORS, Hooks, Pipe

_REFRESH_SECONDS = 0.5


async def _ask(connection: AbstractConnection, timeout: float, *command: str) -> Any:
    try:
        async with asyncio.timeout(timeout):
            await connection.send_command(*command)
            return await connection.read_response()
    finally:
        await connection.disconnect(nowait=True)


class Single:
    """One server holds every slot."""

    def __init__(self, address: Address, timeout: float, hooks: Hooks) -> None:
        self._address, self._timeout = address, timeout
        self._sentinels = list(address.nodes)
        self._pipe = Pipe(str(address), self._dial, timeout, hooks)

    async def start(self) -> BaseException | None:
        await self._pipe.ready()
        return self._pipe.fault

    def pipe_for(self, slot: int) -> Pipe | None:
        return self._pipe

    @property
    def up(self) -> bool:
        return self._pipe.up

    async def close(self) -> None:
        await self._pipe.close()

    async def _dial(self) -> AbstractConnection:
        address = self._address
        if address.kind == "standalone":
            return address.connection(address.nodes[0])
        for _ in address.nodes:
            with contextlib.suppress(*CONNECTION_ERRORS):
                sentinel = address.connection(self._sentinels[0], to_sentinel=True)
                if found := await _ask(sentinel, self._timeout, "SENTINEL", "get-master-addr-by-name", address.service):
                    return address.connection((found[0].decode(), int(found[1])))
            self._sentinels.append(self._sentinels.pop(0))
        raise RedisConnectionError(f"no sentinel names a primary for '{address.service}'")


class Cluster:
    def __init__(self, address: Address, timeout: float, hooks: Hooks) -> None:
        self._address, self._timeout, self._hooks = address, timeout, hooks
        self._known = list(address.nodes)
        self._pipes: dict[Node, Pipe] = {}
        self._owners: list[Pipe | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self.stale = True
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> BaseException | None:
        self._task = asyncio.create_task(self._keep_fresh())
        return await self._refresh() or next((pipe.fault for pipe in self._pipes.values() if pipe.fault), None)

    def pipe_for(self, slot: int) -> Pipe | None:
        return self._owners[slot]

    def pipe_to(self, node: Node) -> Pipe:
        async def dial() -> AbstractConnection:
            return self._address.connection(node)

        if node not in self._pipes:
            self._pipes[node] = Pipe(f"{node[0]}:{node[1]}", dial, self._timeout, self._hooks)
        return self._pipes[node]

    def moved(self, slot: int, pipe: Pipe) -> None:
        self._owners[slot], self.stale = pipe, True

    @property
    def up(self) -> bool:
        return bool(self._pipes) and all(pipe.up for pipe in self._pipes.values())

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
        await asyncio.gather(*(pipe.close() for pipe in self._pipes.values()))

    async def _keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            if self.stale or not self.up:
                await self._refresh()

    async def _refresh(self) -> BaseException | None:
        fault = None
        for _ in range(len(self._known)):
            asked = self._known[0]
            try:
                ranges = await _ask(self._address.connection(asked), max(1.0, self._timeout), "CLUSTER", "SLOTS")
            except CONNECTION_ERRORS as error:
                fault = error
                self._known.append(self._known.pop(0))
            else:
                await self._adopt(ranges, asked)
                return None
        return fault

    async def _adopt(self, ranges: list[Any], asked: Node) -> None:
        owners: list[Pipe | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        known = [asked, *self._address.nodes]
        for first, last, *servers in ranges:
            nodes = [((host or b"").decode() or asked[0], port) for host, port, *_ in servers]
            known += nodes
            owners[first : last + 1] = [self.pipe_to(nodes[0])] * (last + 1 - first)
        used = set(owners)
        await asyncio.gather(*(pipe.ready() for pipe in used if pipe))
        self._known, self.stale = list(dict.fromkeys(known)), None in used
        changed, self._owners = owners != self._owners, owners
        for node in [node for node, pipe in self._pipes.items() if pipe not in used]:
            await self._pipes.pop(node).close()
        if changed and (pipe := next((pipe for pipe in used if pipe and pipe.up), None)):
            self._hooks.changed(pipe)  # slots that were away may be back, on a connection that is not new
