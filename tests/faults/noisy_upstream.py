"""`noisy_upstream.py PORT` is an upstream that answers whatever it is sent: at /together-N, once N are waiting.

A request whose first bytes hold `reply-NAME` gets the costly reply of that name in REPLIES.
"""

import asyncio
import contextlib
import functools
import json
import re
import sys

import uvloop
from aiohttp import web

from tests.faults.upstream import allow_many_sockets

MB = 1_000_000
USAGE = {"prompt_tokens": 1, "completion_tokens": 1}
TOKEN = {"token": " word", "logprob": -0.0123456, "bytes": [32, 119, 111, 114, 100]}
LOGPROB = TOKEN | {"top_logprobs": [TOKEN] * 20}
_NAMED = re.compile(rb"reply-([a-z_]+)")


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def event(value):
    return b"data: %b\n\n" % compact(value)


def completion(message, **more):
    choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": "stop"} | more
    return {"id": "c", "choices": [choice], "usage": USAGE}


def chunk(delta):
    return event({"id": "c", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta}]})


def chat_stream(*events):
    end = event({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": USAGE})
    return [*events, end, b"data: [DONE]\n\n"]


def response(*output):
    usage = {"input_tokens": 1, "output_tokens": 1}
    return {"id": "resp_1", "object": "response", "status": "completed", "output": output, "usage": usage}


def with_logprobs(tokens):
    part = {"type": "output_text", "text": " word" * tokens, "logprobs": [LOGPROB] * tokens}
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}


def candidate(*parts):
    answer = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    return {"candidates": [answer], "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1}}


def picture(size):
    return {"inlineData": {"mimeType": "image/png", "data": "A" * size}}


def response_stream(item):
    first = {"type": "response.output_text.delta", "delta": "a"}
    done = {"type": "response.output_item.done", "item": item}
    return [event(one) for one in (first, done, {"type": "response.completed", "response": response(item)})]


# A list is a stream, with an HTTP chunk for each of its items.
REPLIES = {
    "tokens": lambda: chat_stream(*[chunk({"content": " word"})] * 50_000),
    "paced": lambda: chat_stream(*[chunk({"content": " word"})] * 500),
    "unfinished": lambda: [chunk({"content": " word"})],
    "logprobs": lambda: completion({"content": " word" * 32_000}, logprobs={"content": [LOGPROB] * 32_000}),
    "streamed_logprobs": lambda: response_stream(with_logprobs(32_000)),
    "embeddings": lambda: {"data": [{"embedding": [-0.0123456789012345] * 3072}] * 2048, "usage": USAGE},
    "image": lambda: candidate(picture(30 * MB)),
    "streamed_image": lambda: [event(candidate(picture(30 * MB)))],
    "images": lambda: {"data": [{"b64_json": "A" * 10 * MB}] * 10},
    "partial_images": lambda: [event({"type": "image_generation.partial_image", "b64_json": "A" * 10 * MB})] * 4,
    "long_text": lambda: completion({"content": "word " * MB}),
    "sound": lambda: [b"a" * MB] * 200,
    "refusal": lambda: {"error": {"message": [{"loc": ["body", 1], "input": {"a": [1]}}] * 25_000}},
}


@functools.cache
def encoded(name):
    reply = REPLIES[name]()
    return [b"%x\r\n%b\r\n" % (len(one), one) for one in reply] if type(reply) is list else compact(reply)


@functools.cache
def joined(name):
    return b"".join(encoded(name))


async def costly(request, name):
    if type(reply := encoded(name)) is bytes:
        return web.Response(body=reply, status=400 if name == "refusal" else 200, content_type="application/json")
    stream = web.StreamResponse(headers={"content-type": "audio/mpeg" if name == "sound" else "text/event-stream"})
    with contextlib.suppress(ConnectionError):
        await stream.prepare(request)
        for piece in reply if name == "paced" else [joined(name)]:
            if not request.transport:
                break
            request.transport.write(piece)
            await asyncio.sleep(60 if name == "unfinished" else 0.01)
    return stream


@functools.cache
def gathering(count):
    return asyncio.Barrier(count)


async def answer(request):
    is_streamed, named = False, None
    while piece := await request.content.readany():
        is_streamed = is_streamed or b'"stream":true' in piece
        named = named or _NAMED.search(piece, 0, 1000)
    if count := request.path.partition("/together-")[2].partition("/")[0]:
        await gathering(int(count)).wait()
    if named:
        return await costly(request, named[1].decode())
    if is_streamed:
        return web.Response(body=b"".join(chat_stream(chunk({"content": "Hi"}))), content_type="text/event-stream")
    return web.json_response(completion({"content": "Hi"}))


if __name__ == "__main__":
    allow_many_sockets()
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, loop=uvloop.new_event_loop())
