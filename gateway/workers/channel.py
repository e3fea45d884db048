"""Calls between the supervisor and a worker, over a socket pair that no other process holds."""

import asyncio
import inspect
import itertools
import logging
import pickle
import socket
from collections.abc import Callable, Mapping
from typing import Any

Handlers = Mapping[str, Callable[..., Any]]
_REPLY, _FAILURE = "reply", "failure"

log = logging.getLogger(__name__)


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count(1)  # 0 wants no reply
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()

    @classmethod
    async def over(cls, sock: socket.socket) -> "Channel":
        return cls(*await asyncio.open_connection(sock=sock))

    def tell(self, name: str, *arguments: Any) -> None:
        self._send(name, 0, arguments)

    async def ask(self, name: str, *arguments: Any) -> Any:
        """Raises ConnectionError if the other side fails, or is gone."""
        if self._writer.is_closing():
            raise ConnectionError
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(name, number, arguments)
            return await self._waiting[number]
        finally:
            del self._waiting[number]

    async def receive(self) -> tuple[str, int, Any]:
        size = int.from_bytes(await self._reader.readexactly(8))
        name, number, content = pickle.loads(await self._reader.readexactly(size))
        return name, number, content

    async def serve(self, handlers: Handlers) -> None:
        """Until the other side is gone."""
        try:
            while True:
                name, number, content = await self.receive()
                if name not in (_REPLY, _FAILURE):
                    self._answering.add(task := asyncio.create_task(self._answer(handlers[name], number, content)))
                    task.add_done_callback(self._answering.discard)
                elif (future := self._waiting.get(number)) and not future.done():
                    future.set_result(content) if name == _REPLY else future.set_exception(ConnectionError())
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            self._writer.close()
            for future in self._waiting.values():
                if not future.done():
                    future.set_exception(ConnectionError())

    async def _answer(self, handler: Callable[..., Any], number: int, arguments: tuple[Any, ...]) -> None:
        try:
            result = handler(*arguments)
            result = await result if inspect.isawaitable(result) else result
            if number:
                self._send(_REPLY, number, result)
        except Exception:
            log.exception("A call between the supervisor and a worker failed")
            self._send(_FAILURE, number, None)

    def _send(self, name: str, number: int, content: Any) -> None:
        if not self._writer.is_closing():
            message = pickle.dumps((name, number, content))
            self._writer.write(len(message).to_bytes(8) + message)
