"""The floor for this stack: an aiohttp proxy that parses the request, relays it and does nothing else."""

import sys

import aiohttp
import orjson
import uvloop
from aiohttp import web

SESSION = web.AppKey("session", aiohttp.ClientSession)


async def relay(request: web.Request) -> web.StreamResponse:
    raw = await request.read()
    streamed = orjson.loads(raw).get("stream")
    async with request.app[SESSION].post(UPSTREAM + request.path, data=raw) as upstream:
        if not streamed:
            return web.Response(body=await upstream.read(), content_type="application/json")
        reply = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await reply.prepare(request)
        async for chunk in upstream.content.iter_any():
            await reply.write(chunk)
        return reply


async def create_app() -> web.Application:
    app = web.Application(client_max_size=1 << 26)
    app[SESSION] = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar())
    app.router.add_post("/v1/{route:.*}", relay)
    return app


if __name__ == "__main__":
    PORT, UPSTREAM = int(sys.argv[1]), sys.argv[2]
    web.run_app(create_app(), host="127.0.0.1", port=PORT, access_log=None, loop=uvloop.new_event_loop())
