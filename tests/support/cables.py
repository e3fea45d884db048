"""A TCP relay on loopback that can slow, swallow or cut what a server sends back."""

import asyncio
import contextlib


class Cable:
    def __init__(self, port):
        self.delay = 0.0  # for each piece of a reply; infinite swallows it
        self._port, self._writers, self._tasks = port, [], set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        for task in self._tasks:
            task.cancel()
        while self._writers:
            self._writers.pop().transport.abort()

    async def _join(self, near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [near_writer, far_writer]
        ways = ((near_reader, far_writer, False), (far_reader, near_writer, True))
        self._tasks |= {asyncio.create_task(self._carry(*way)) for way in ways}

    async def _carry(self, reader, writer, is_reply):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                await asyncio.sleep(self.delay if is_reply else 0)
                writer.write(data)
