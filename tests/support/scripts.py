"""Ways for a mock upstream to behave: `upstream.script(fail(503))` once, or `upstream.always = fail(503)`."""

import asyncio
import json
import socket
import struct
import zlib

from aiohttp import web

from tests.support.upstream import background_loop, error_body


def reply(body, status=200, headers=None):
    """Answer with `body`: bytes as they are, anything else as JSON."""

    async def script(turn):
        data = body if type(body) is bytes else json.dumps(body).encode()
        return web.Response(status=status, body=data, headers={"content-type": "application/json"} | (headers or {}))

    return script


def fail(status, message="The upstream failed.", code=None, headers=None, type="server_error"):
    return reply(error_body(message, code, type), status, headers)


def rate_limited(seconds):
    return fail(429, "Rate limit reached.", "rate_limit_exceeded", {"retry-after": str(seconds)}, "requests")


async def hang(turn):
    """Never send headers."""
    await asyncio.Event().wait()


async def close(turn):
    """Close the connection, leaving any HTTP body unfinished."""
    turn.request.transport.close()
    return web.Response()


async def reset(turn):
    """Drop the connection with a TCP reset."""
    transport = turn.request.transport
    transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    transport.abort()
    return web.Response()


class Gate:
    """Holds requests until released: as a script, before the headers; among a stream's pieces, at that place."""

    def __init__(self, then=None):
        self._then = then
        self._open = asyncio.Event()
        self.arrived = 0

    def release(self):
        background_loop().call_soon_threadsafe(self._open.set)

    async def wait(self):
        self.arrived += 1
        await self._open.wait()

    async def __call__(self, turn):
        await self.wait()
        return await (self._then(turn) if self._then else turn.answer())


def stream(*pieces, gzip=False, headers=None):
    """Answer 200 with exactly these pieces, each in a write of its own, then end the HTTP body properly.

    A piece is bytes, seconds to pause, a Gate, or one of `hang`, `close` and `reset`.
    """
    return edited_stream(lambda _: pieces, gzip=gzip, headers=headers)


def edited_stream(edit, *, gzip=False, headers=None):
    """Like `stream`, with the pieces that `edit` makes of the Turn."""

    async def script(turn):
        response = await turn.begin(({"content-encoding": "gzip"} if gzip else {}) | (headers or {}))
        packer = zlib.compressobj(wbits=31)
        for piece in edit(turn):
            if type(piece) is bytes:
                await response.write(packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH) if gzip else piece)
                await asyncio.sleep(0)
            elif isinstance(piece, Gate):
                await piece.wait()
            elif callable(piece):
                await piece(turn)
                return response
            else:
                await asyncio.sleep(piece)
        if gzip:
            await response.write(packer.flush())
        return response

    return script


def interrupted(after, piece, **options):
    """The usual stream, with `piece` after that many events. The first event is the opening; the second, output."""

    def edit(turn):
        for index, event in enumerate(turn.events()):
            if index == after:
                yield piece
            yield event

    return edited_stream(edit, **options)


def truncated(after):
    """The first events of the usual stream, in an HTTP body that ends properly."""
    return edited_stream(lambda turn: [event for _, event in zip(range(after), turn.events(), strict=False)])
