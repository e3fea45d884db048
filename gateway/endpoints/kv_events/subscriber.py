"""One rank's events, in order, over ZeroMQ. This module needs the `kv-events` extra."""

import asyncio
import contextlib
import functools
import sys
import time
from collections.abc import AsyncGenerator, Iterator

import zmq
import zmq.asyncio
from xxhash import xxh3_64_intdigest

from gateway.endpoints.kv_events.engine_cache import MAX_BATCH_BYTES, EngineCache
from gateway.endpoints.kv_events.wire import Source

MAX_FRAME_BYTES = 4 * MAX_BATCH_BYTES  # a longer one is not read: it ends the connection
MAX_QUEUED_BATCHES = 256  # for each socket; the engine keeps the rest
_MAX_SOCKETS = 16_384
_CONNECT_MS = _REPLAY_MS = 10_000
_PAUSE_SECONDS = 0.25
_END_OF_REPLAY = b"\xff" * 8
_OPTIONS = {
    zmq.LINGER: 0,
    zmq.MAXMSGSIZE: MAX_FRAME_BYTES,
    zmq.RCVHWM: MAX_QUEUED_BATCHES,
    zmq.RECONNECT_IVL: round(_PAUSE_SECONDS * 1000),
    # An idle engine says nothing, so only these show that its machine has gone.
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 10,
    zmq.TCP_KEEPALIVE_INTVL: 5,
    zmq.TCP_KEEPALIVE_CNT: 3,
}


@functools.cache
def _context() -> zmq.asyncio.Context:
    context = zmq.asyncio.Context()
    context.set(zmq.MAX_SOCKETS, _MAX_SOCKETS)
    return context


@contextlib.contextmanager
def _socket(kind: int, address: str) -> Iterator[zmq.asyncio.Socket]:
    with _context().socket(kind) as socket:
        for option, value in _OPTIONS.items():
            socket.set(option, value)
        socket.set(zmq.IPV6, "[" in address)
        yield socket


@contextlib.contextmanager
def _monitor(watched: zmq.asyncio.Socket) -> Iterator[zmq.asyncio.Socket]:
    with watched.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED) as monitor:
        try:
            yield monitor
        finally:
            watched.disable_monitor()  # an event with no reader would block ZeroMQ's one thread, and every socket


class Subscriber:
    """Batches are numbered from 0 in each life of an engine, which does not announce a new life."""

    def __init__(self, cache: EngineCache, rank: int, source: Source) -> None:
        self.source = source  # it may change while the engine is away
        self._cache, self._rank = cache, rank
        self._last = -1  # the number of the last batch taken
        self._last_digest = 0
        self._replayed_to = -1  # batches up to this one may yet arrive a second time
        self._heard_at = 0.0  # when the engine was last known to be in the life that `_last` is from

    async def keep_listening(self) -> None:
        while True:
            with contextlib.suppress(zmq.ZMQError):  # such as for an address that it cannot read
                await self._listen()
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _listen(self) -> None:
        with _socket(zmq.SUB, self.source.events) as events, _monitor(events) as monitor:
            events.subscribe(b"")
            events.connect(self.source.events)
            if not await monitor.poll(_CONNECT_MS):
                return
            what, _ = await monitor.recv_multipart()
            if int.from_bytes(what[:2], sys.byteorder) != zmq.EVENT_HANDSHAKE_SUCCEEDED:
                return
            self._replayed_to = -1
            await self._catch_up()
            self._cache.set_connected(self._rank, True)
            try:
                await self._read_until_disconnected(events, monitor)
            finally:
                self._cache.set_connected(self._rank, False)

    async def _read_until_disconnected(self, events: zmq.asyncio.Socket, monitor: zmq.asyncio.Socket) -> None:
        poller = zmq.asyncio.Poller()
        poller.register(events, zmq.POLLIN)
        poller.register(monitor, zmq.POLLIN)
        while events in dict(await poller.poll()):
            frames = await events.recv_multipart()
            if len(frames) == 3 and len(frames[1]) == 8:
                await self._take_live(int.from_bytes(frames[1]), frames[2])
            else:
                self._cache.count("malformed")
            await asyncio.sleep(0)  # a backlog must not hold requests up
        self._heard_at = time.monotonic()
        self._cache.count("disconnect")

    async def _take_live(self, number: int, payload: bytes) -> None:
        if number <= self._replayed_to:
            return
        self._replayed_to = -1
        if number <= self._last:
            self._begin_again()
        if number > self._last + 1:
            await self._catch_up()
        if number > self._last:
            self._take(number, payload)

    async def _catch_up(self) -> None:
        """Ask from the last batch taken. An engine that has another under that number, or none, has restarted."""
        with contextlib.suppress(TimeoutError):
            if not await self._replay():
                self._begin_again()
                await self._replay()

    async def _replay(self) -> bool:
        """Return False if the engine is in a new life."""
        if not self.source.replay:
            return True
        known = self._last
        is_same_life = known < 0
        async with contextlib.aclosing(_replayed(self.source.replay, max(0, known))) as batches:
            async for number, payload in batches:
                if number == known and xxh3_64_intdigest(payload) != self._last_digest:
                    return False
                is_same_life = True
                if number > self._last:
                    self._cache.count("replayed")
                    self._take(number, payload)
                self._replayed_to = self._last
        return is_same_life

    def _take(self, number: int, payload: bytes) -> None:
        if 0 <= self._last < number - 1:
            self._cache.missed_events(self._rank)
        self._last, self._last_digest, self._heard_at = number, xxh3_64_intdigest(payload), time.monotonic()
        self._cache.take_batch(self._rank, payload)

    def _begin_again(self) -> None:
        self._last = self._replayed_to = -1
        self._cache.restarted(self._rank, self._heard_at)


async def _replayed(address: str, first: int) -> AsyncGenerator[tuple[int, bytes], None]:
    """The batches that the engine still has, from `first` on. Raises TimeoutError."""
    with _socket(zmq.DEALER, address) as socket:
        socket.connect(address)
        await socket.send_multipart([b"", first.to_bytes(8)])
        while await socket.poll(_REPLAY_MS):
            frames = await socket.recv_multipart()  # only some engines put the topic before the last two
            if len(frames) < 3 or len(frames[-2]) != 8:
                break
            if frames[-2] == _END_OF_REPLAY:
                return
            yield int.from_bytes(frames[-2]), frames[-1]
            await asyncio.sleep(0)
    raise TimeoutError
