"""A socket's life: the handshake, its lanes, and when it is closed."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

from aiohttp import WSCloseCode, WSMsgType, web

from gateway import background
from gateway.api.websocket.sink import Socket, SocketSink
from gateway.api.websocket.turn import Envelope, SocketServices, Turn, moved_key
from gateway.catalog.snapshot import Caller
from gateway.engine.context import Arrival
from gateway.engine.fair_share import SMALL_BODY, Share
from gateway.errors import GatewayError, bad_request
from gateway.http.server.connections import Connection, Connections
from gateway.http.server.reply_sink import HttpSink
from gateway.responses.socket_events import SURFACE
from gateway.responses.socket_memory import SocketMemory
from gateway.transport import new_request_id

MAX_TURNS = 64  # running or waiting, on one socket

_PATHS = ("/v1/responses", "/responses", "/openai/v1/responses", "/openai/responses")
_FRAME_MARGIN = 2  # a frame of up to this many times the limit is read to its end, so that the socket can go on
_MAX_FRAME_BYTES = 16 << 20  # aiohttp joins a frame in one call; OpenAI has this limit, and Codex then uses HTTP
_FRAME_COST = 50_000  # bytes that take as long to read as a ping or a bad frame takes to answer
_CLOSE_SECONDS = 1.0
_CONTROL_HEADER_BYTES = 6  # of a ping or a pong from a client


class ResponseSockets:
    def __init__(
        self,
        services: SocketServices,
        connections: Connections,
        otherwise: Callable[[web.Request], Awaitable[web.StreamResponse]],
    ) -> None:
        """`otherwise` takes a GET that asks for no WebSocket."""
        self.open = 0
        self._services, self._connections, self._otherwise = services, connections, otherwise

    def routes(self) -> list[web.RouteDef]:
        return [web.get(path, self._handle, allow_head=False) for path in _PATHS]

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if request.headers.get("upgrade", "").strip().lower() != "websocket":
            return await self._otherwise(request)
        services = self._services
        longest = min(_FRAME_MARGIN * services.max_body_bytes, _MAX_FRAME_BYTES)
        socket = Socket(  # aiohttp refuses a frame of exactly `max_msg_size`
            timeout=_CLOSE_SECONDS, autoping=False, compress=False, max_msg_size=longest + 1, decode_text=False
        )
        try:
            caller = await self._accept(request, socket)
        except GatewayError as error:
            arrival = Arrival(new_request_id("req"), format=SURFACE.format.name)
            await services.engine.handle(arrival, sink := HttpSink(request, arrival.id), _raising(error))
            return sink.response()
        self.open += 1
        try:
            with contextlib.suppress(ConnectionError):
                await socket.prepare(request)
                await Session(services, self._connections, request, socket, caller).run()
        finally:
            self.open -= 1
        return socket

    async def _accept(self, request: web.Request, socket: Socket) -> Caller:
        services = self._services
        services.shedder.check(services.engine.active, request)
        try:
            caller = services.access.authenticate(request.headers)
        except GatewayError:
            caller = await services.access.reconsider(request.headers)
        if self._connections.draining:
            raise _shutting_down()
        if not socket.can_prepare(request).ok:
            raise bad_request("This is not a valid WebSocket handshake.")
        return caller


class Session:
    def __init__(
        self, services: SocketServices, connections: Connections, request: web.Request, socket: Socket, caller: Caller
    ) -> None:
        assert isinstance(request.protocol, Connection)
        self._services, self._connections, self._connection = services, connections, request.protocol
        self._request, self._socket, self._caller = request, socket, caller
        self._memory = SocketMemory(services.memories, caller.tenant.id)
        self._turns: set[asyncio.Task[None]] = set()
        self._lanes: dict[str | None, asyncio.Task[None]] = {}  # the latest turn of each, until it ends
        self._now = asyncio.get_running_loop().time
        self._active_at = self._pinged_at = self._now()
        self._read_bytes = self._connection.received  # as of the last whole frame
        self._upload: Share | None = None  # for a large frame that is still coming
        self._idle_share = services.idle_share(caller.tenant.id)
        self._is_closing = False

    async def run(self) -> None:
        """Until the socket closes, or the drain cancels this. Either cancels its turns."""
        self._connection.on_sweep = self._look
        self._connection.is_socket, self._connection.share = True, self._idle_share
        try:
            while not (ending := await self._receive()):
                pass
        finally:
            self._connection.on_sweep = None
            self._end_upload()
            self._memory.close()
            for turn in self._turns:
                turn.cancel()
            if self._turns:
                await asyncio.wait(self._turns)
        is_mid_frame = ending is not WSMsgType.CLOSE and self._connection.received > self._read_bytes
        if is_mid_frame or ending is WSMsgType.ERROR:
            await self._connection.linger()

    async def _receive(self) -> WSMsgType | None:
        """What ended the socket, if anything did."""
        message = await self._socket.receive()
        if message.type in (WSMsgType.PING, WSMsgType.PONG):  # these may come between the parts of a frame
            self._read_bytes += len(message.data) + _CONTROL_HEADER_BYTES
            if message.type is WSMsgType.PING:
                await self._socket.pong(message.data)
            await self._pace_flood()
        elif message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
            self._active_at, self._read_bytes = self._now(), self._connection.received
            self._end_upload()
            await self._take(message.data)
        else:
            return message.type
        return None

    async def _pace_flood(self) -> None:
        """After a frame that starts no turn, since no limit counts those."""
        await self._idle_share.pace_reading(_FRAME_COST)
        await asyncio.sleep(0)

    async def _take(self, frame: bytes) -> None:
        services, caller, lane = self._services, self._caller, None
        arrival = Arrival(new_request_id("req"), format=SURFACE.format.name, streamed=True)
        arrival.tenant, arrival.key, arrival.member = caller.tenant.name, caller.key_id, caller.member_id
        try:
            envelope = await services.shares.run_for(caller.tenant.id, len(frame), Envelope.of, frame)
            lane = envelope.stream_id
            self._check(envelope)
        except GatewayError as error:
            await services.engine.handle(arrival, self._sink(arrival.id, lane), _raising(error))
            await self._pace_flood()
            return
        turn = Turn(services, self._request, self._memory, envelope, frame)
        task = self._lanes[lane] = background.run_once(self._serve(turn, arrival, lane, self._lanes.get(lane)))
        self._turns.add(task)
        task.add_done_callback(partial(self._ended, lane))

    def _check(self, envelope: Envelope) -> None:
        if envelope.type != "response.create":
            raise bad_request("'type' must be response.create. This gateway takes no other event.", "type")
        if self._connections.closing or self._is_closing:
            raise _shutting_down()
        if len(self._turns) >= MAX_TURNS:
            message = f"A WebSocket may have at most {MAX_TURNS} responses running or waiting."
            raise GatewayError("rate_limited", message, retry_after=1)

    async def _serve(self, turn: Turn, arrival: Arrival, lane: str | None, earlier: asyncio.Task[None] | None) -> None:
        if tracer := self._services.tracer:
            arrival.trace = tracer.begin(self._request.method, self._request.headers)
        sink = self._sink(arrival.id, lane)
        await self._services.engine.handle(arrival, sink, turn.read(arrival, sink, earlier))
        if earlier:  # this turn may have been refused before it had waited, and the next waits only for this one
            await asyncio.wait([earlier])

    def _ended(self, lane: str | None, task: asyncio.Task[None]) -> None:
        self._active_at = self._now()
        self._turns.discard(task)
        if self._lanes.get(lane) is task:
            del self._lanes[lane]

    def _sink(self, request_id: str, lane: str | None) -> SocketSink:
        return SocketSink(self._request, self._socket, request_id, lane)

    def _look(self, now: float) -> None:
        """Called by the sweep of connections."""
        if self._is_closing:
            return
        try:
            self._count_upload()
        except GatewayError as error:
            self._close(WSCloseCode.TRY_AGAIN_LATER, error.message, error)
        if not self._turns:  # as over HTTP, a reply that has begun is finished
            self._close_if_due(now)
        keepalive = self._services.keepalive
        if keepalive and now - self._pinged_at >= keepalive and not self._connection.writing_paused:
            self._pinged_at = now
            background.run_once(self._ping())

    def _close_if_due(self, now: float) -> None:
        try:
            if self._services.access.authenticate(self._request.headers).tenant.id != self._memory.tenant:
                raise moved_key()
        except GatewayError as error:
            self._close(WSCloseCode.POLICY_VIOLATION, "The key is no longer valid.", error)
        if self._connections.draining:
            self._close(WSCloseCode.SERVICE_RESTART, "This replica is shutting down.")
        elif now - self._active_at >= self._connections.limits.idle_timeout:
            self._close(WSCloseCode.GOING_AWAY, "The connection was idle.")

    def _count_upload(self) -> None:
        """aiohttp gathers a frame before it shows any of it, so only the connection knows how much has come."""
        if (size := self._connection.received - self._read_bytes) > SMALL_BODY:
            self._upload = self._upload or self._services.join(self._memory.tenant)
            self._upload.hold(size)

    def _end_upload(self) -> None:
        if self._upload:
            self._upload.close()
            self._upload = None

    def _close(self, code: WSCloseCode, reason: str, error: GatewayError | None = None) -> None:
        if not self._is_closing:
            self._is_closing = True
            background.run_once(self._say_goodbye(code, reason, error))

    async def _say_goodbye(self, code: WSCloseCode, reason: str, error: GatewayError | None) -> None:
        if error:
            await self._sink(new_request_id("req"), None).fail(error)
        await self._socket.close(code=code, message=reason.encode())

    async def _ping(self) -> None:
        """So that no proxy takes the socket for dead. No answer is required."""
        with contextlib.suppress(ConnectionError):
            await self._socket.ping()


async def _raising(error: GatewayError) -> NoReturn:
    """A refusal goes through the engine too, so that it is logged and counted."""
    raise error


def _shutting_down() -> GatewayError:
    return GatewayError("not_ready", "This replica is shutting down. Connect again.", retry_after=1)
