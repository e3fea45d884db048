"""An upstream that can be killed, keeps nothing, and misbehaves by a seed: `upstream.py PORT SEED FAULT_SHARE`.

A request's `user` says how many words it wants. Asking for none gets one every two seconds until POST /release.
"""

import asyncio
import contextlib
import random
import resource
import sys
from types import SimpleNamespace

import uvloop
from aiohttp import web

from tests.support import scripts
from tests.support.upstream import DONE, OPENING, chunk

WORD_SECONDS = 0.03
INPUT_TOKENS = 100
FAULTS = ("hang", "reset", "close", "truncate")
_WORD, _STOP = chunk({"content": "word "}), chunk(finish="stop")


def application(seed, fault_share):
    dice, released = random.Random(seed), asyncio.Event()

    async def events(words):
        yield OPENING
        for _ in range(words):
            await asyncio.sleep(WORD_SECONDS)
            yield _WORD
        while not (words or released.is_set()):
            yield _WORD
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(released.wait(), 2)
        yield _STOP
        yield chunk(usage={"prompt_tokens": INPUT_TOKENS, "completion_tokens": words})
        yield DONE

    async def chat(request):
        words = int((await request.json())["user"])
        fault = dice.choice(FAULTS) if dice.random() < fault_share else None
        left = dice.choice([-1, 0, 1, 2, words]) if fault else None  # events before the fault; -1: not even headers
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):
            if left != -1:
                await response.prepare(request)
                async for event in events(words):
                    if left == 0:
                        break
                    await response.write(event)
                    left = left and left - 1
            if fault and fault != "truncate":
                await getattr(scripts, fault)(SimpleNamespace(request=request))
        return response

    async def release(request):
        released.set()
        return web.Response()

    async def models(request):
        return web.json_response({"object": "list", "data": [{"id": "chat", "object": "model"}]})

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", chat), web.post("/release", release)])
    app.add_routes([web.get("/v1/models", models)])
    return app


def allow_many_sockets():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (16384 if hard < 0 else min(hard, 16384), hard))


if __name__ == "__main__":
    allow_many_sockets()
    port, seed, share = sys.argv[1:]
    options = {"handler_cancellation": True, "backlog": 4096, "loop": uvloop.new_event_loop()}
    web.run_app(application(int(seed), float(share)), host="127.0.0.1", port=int(port), **options)
