"""The costliest traffic that we know of: `noise.py URL KIND...` sends some kinds, and prints each reply's status."""

import asyncio
import base64
import contextlib
import functools
import gzip
import io
import json
import ssl
import sys
from collections.abc import Callable
from typing import NamedTuple

import uvloop
from aiohttp import ClientSession
from yarl import URL

from tests.faults.upstream import allow_many_sockets

MB = 1_000_000
TURN = b'{"role":"user","content":"a"},{"role":"assistant","content":"b"},'
BLOCKS = b'{"role":"user","content":[{"type":"text","text":"a"}]},{"role":"assistant","content":"b"},'
EMOJI, CHINESE = "😀".encode(), "缓".encode()
LONG_NUMBER = b"1234567890123456789012"  # it has a converted body parsed a second time


def conversation(earlier=b"", text=b"Hello", more=b"", model=b"chat"):
    """Sent to /v1/messages, it is converted."""
    shape = b'{"model":"%b","max_tokens":9,%b"messages":[%b{"role":"user","content":"%b"}]}'
    return shape % (model, more, earlier, text)


def wide_schemas(*widths, name=b"k"):
    def tool(number, width):
        fields = b",".join(b'"%b%d_%d":1.5' % (name, number, field) for field in range(width))
        return b'{"name":"f%d","input_schema":{%b}}' % (number, fields)

    tools = b",".join(tool(*one) for one in enumerate(widths))
    return conversation(text=LONG_NUMBER, more=b'"tools":[%b],' % tools)


def array_of(value, count):
    return conversation(
        text=LONG_NUMBER, more=b'"tools":[{"name":"f","input_schema":{"enum":[%b1]}}],' % (value * count)
    )


def json_in_arguments(count):
    call = b'{"id":"c","type":"function","function":{"name":"f","arguments":"{\\"a\\":[%b1]}"}}' % (b"{}," * count)
    earlier = b'{"role":"assistant","tool_calls":[%b]},{"role":"tool","tool_call_id":"c","content":"a"},' % call
    return conversation(earlier, model=b"claude")


def token_ids():
    return b'{"model":"chat","input":[%b[1]]}' % (b"[%b1]," % (b"31415," * 1200) * 2048)


def stored(items, previous=b"null"):
    return b'{"model":"chat","previous_response_id":%b,"input":[%b{"role":"user","content":"a"}]}' % (previous, items)


def many_items():
    return stored(TURN * 24_000)


def long_item():
    return stored(b'{"role":"user","content":"%b"},' % (b"a" * 16 * MB))


def continuation(id):
    return stored(b"", b'"%b"' % id)


def attachment(kind, source):
    block = b'{"type":"%b","source":{%b}}' % (kind, source)
    return conversation(b'{"role":"user","content":[%b]},{"role":"assistant","content":"b"},' % block)


def image(data):
    return attachment(b"image", b'"type":"base64","media_type":"image/png","data":"%b"' % data)


def document(*texts):
    blocks = b",".join(b'{"type":"text","text":"%b"}' % text for text in texts)
    return attachment(b"document", b'"type":"content","content":[%b]' % blocks)


def union_of_one_definition():
    options = b",".join([b'{"$ref":"#/$defs/a"}'] * 3000)
    fields = b",".join(b'"k%d":{}' % number for number in range(3000))
    schema = b'{"anyOf":[%b],"$defs":{"a":{"properties":{%b}}}}' % (options, fields)
    return conversation(more=b'"tools":[{"name":"f","input_schema":%b}],' % schema)


def tool_input(*texts):
    call = b'{"type":"tool_use","id":"c","name":"f","input":{"a":["%b"]}}' % b'","'.join(texts)
    return conversation(b'{"role":"user","content":"a"},{"role":"assistant","content":[%b]},' % call)


def gemini(part):
    return b'{"contents":[{"role":"user","parts":[{%b}]}]}' % part


def names_of_many_words():
    return gemini(b'"text":"a",' + b",".join(b'"%b%d":1' % (b"_a" * 25, number) for number in range(15_000)))


def instructed(text):
    return b'{"model":"chat","store":false,"input":"a","instructions":"%b"}' % text


def function_response(text):
    return gemini(b'"functionResponse":{"name":"f","response":{"a":"%b"}}' % text)


def text_in_base64(text):
    return attachment(b"document", b'"type":"base64","media_type":"text/plain","data":"%b"' % base64.b64encode(text))


def secret_after_thinking(text):
    thinking = b'{"type":"thinking","thinking":"%b","signature":"a"}' % text
    earlier = b'{"role":"user","content":"a"},{"role":"assistant","content":[%b]},' % thinking
    return conversation(earlier, b"\\/ ghp_" + b"A1b2C3d4E5f6G7h8I9" * 2, model=b"guarded")


def hosted_tools():
    return b'{"model":"gpt","input":"a","tools":[%b{"type":"mcp"}]}' % (b'{"type":"image_generation"},' * 49_000)


def documents():
    return b'{"model":"chat","query":"a","documents":[%b"a"]}' % (b'{"text":"a","b":[1,2,3],"c":[4]},' * 49_000)


def long_to_compact():
    return stored(b'{"role":"developer","content":"%b"},' % (b"a" * 60 * MB))


def repeated_tools(count):
    tool = b'{"type":"function","name":"f","parameters":{"enum":[%b1]}}' % (b"1.5," * count)
    return b'{"model":"chat","input":"a","stream":true,"tools":[%b]}' % tool


def asking(connections, reply, route="messages", model=b"chat", *, stream=False, status=200):
    """Small requests for one of noisy_upstream's replies."""
    text, more = b"reply-" + reply, b'"stream":true,' if stream else b""
    if route in ("messages", "chat/completions"):
        body = conversation(text=text, more=more, model=model)
    else:
        body = b'{"model":"%b",%b"input":"%b"}' % (model, more, text)
    return Noise(connections, {status}, lambda: body, route=route)


def frame(data, opcode=1, is_last=True):
    """Of a WebSocket, with a mask that changes nothing."""
    length = bytes([0x80 | len(data)]) if len(data) < 126 else b"\xff" + len(data).to_bytes(8)
    return bytes([is_last << 7 | opcode]) + length + bytes(4) + data


def turn(text, model=b"chat", piece=1 << 30):
    event = b'{"type":"response.create","model":"%b","store":false,"input":"%b"}' % (model, text)
    starts = range(0, len(event), piece)
    return b"".join(frame(event[start : start + piece], not start, start == starts[-1]) for start in starts)


def form(parts, repeats):
    part = b'--edge\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    return part % (b"model", b"chat") + part % (b"image", b"\r\n--edg" * repeats) * parts + b"--edge--\r\n"


class Noise(NamedTuple):
    connections: int
    statuses: set[int]  # besides 503, once the tenant's share of memory is full
    body: Callable[..., bytes]
    key: str = "noisy"
    route: str = "messages"
    header: str = "content-type: application/json"
    withheld: int = 0  # bytes that are never sent
    history: Callable[[], bytes] | None = None  # stored first; `body` and `route` are given its id
    method: str = "POST"
    chunk: int = 0  # bytes in each, if it is sent in chunks
    is_socket: bool = False  # then `body` is frames
    in_step: str = ""  # what the connections wait for each other to do: "send", or "leave" once a reply has begun


GZIP, FORM = "content-encoding: gzip", "content-type: multipart/form-data; boundary=edge"
GEMINI = "models/chat:generateContent"
KINDS = {
    "tiny requests": Noise(500, {200}, conversation),
    "60 KB of short turns": Noise(200, {200}, lambda: conversation(TURN * 900)),
    "975 KB of short turns": Noise(16, {200}, lambda: conversation(TURN * 15_000)),
    "the same, over its rpm": Noise(16, {200, 429}, lambda: conversation(TURN * 15_000), key="limited"),
    "the same, out of budget": Noise(16, {429}, lambda: conversation(TURN * 15_000), key="broke"),
    "the most messages": Noise(8, {200}, lambda: conversation(BLOCKS * 24_000, LONG_NUMBER)),
    "the most fields": Noise(8, {200}, lambda: wide_schemas(99_000, 99_000, 49_000)),
    "too many fields in one object": Noise(8, {400}, lambda: wide_schemas(245_000)),
    "the longest names": Noise(4, {200}, lambda: wide_schemas(99_000, name=b"k" * 70)),
    "a name of 60 MB": Noise(4, {400}, lambda: wide_schemas(1, name=b"k" * 60 * MB)),
    "the longest array": Noise(4, {200}, lambda: array_of(b"1.5,", 2_400_000)),
    "the same, of numbers that grow when written": Noise(4, {200}, lambda: array_of(b"1e15,", 1_600_000)),
    "a number of 60 MB": Noise(4, {400}, lambda: array_of(b"1", 60 * MB)),
    "60 MB deep in arrays": Noise(
        4, {400}, lambda: array_of(b"[" * 99 + b'"%b"' % (b"a" * 60 * MB) + b"]" * 99 + b",", 1)
    ),
    "small dense requests that end together": Noise(
        200, {200}, lambda: conversation(TURN * 900, model=b"together-200")
    ),
    "large dense requests that end together": Noise(
        6, {200}, lambda: conversation(BLOCKS * 15_000, model=b"together-6")
    ),
    "the most numbers": Noise(4, {200}, token_ids, route="embeddings"),
    "the most strings": Noise(8, {200}, lambda: conversation(more=b'"a":[[%b1]],' % (b'"ab",' * 990_000))),
    "60 MB of text": Noise(4, {200}, lambda: conversation(text=b"a" * 60 * MB + LONG_NUMBER)),
    "the same, passed through": Noise(
        4, {200}, lambda: conversation(text=b"a" * 60 * MB, more=b'"cache_affinity_key":"a",'), route="chat/completions"
    ),
    "60 MB with an emoji": Noise(4, {400}, lambda: conversation(text=b"a" * 60 * MB + EMOJI)),
    "an image of 60 MB": Noise(4, {200}, lambda: image(b"A" * 60 * MB)),
    "the most wide text": Noise(4, {200}, lambda: conversation(text=b"a" * 15_900_000 + EMOJI + LONG_NUMBER)),
    "the same, parsed in one call": Noise(4, {200}, lambda: conversation(text=b"a" * 8_300_000 + EMOJI + LONG_NUMBER)),
    "60 MB joined to an emoji": Noise(4, {400}, lambda: document(b"a" * 60 * MB, EMOJI)),
    "the same in a tool's input": Noise(4, {400}, lambda: tool_input(b"a" * 60 * MB, EMOJI)),
    "60 MB in a tool's description": Noise(
        4,
        {200},
        lambda: conversation(more=b'"tools":[{"name":"f","input_schema":{},"description":"%b"}],' % (b"a" * 60 * MB)),
    ),
    "60 MB of Gemini's inline data": Noise(
        4,
        {200},
        lambda: gemini(b'"inlineData":{"mimeType":"image/png","data":"%b"}' % (b"a-_" * 20 * MB)),
        route=GEMINI,
    ),
    "60 MB for the reply to repeat": Noise(4, {200}, lambda: instructed(b"a" * 60 * MB), route="responses"),
    "60 MB in a function's response": Noise(4, {200}, lambda: function_response(b"a" * 60 * MB), route=GEMINI),
    "60 MB of text in base64": Noise(4, {200}, lambda: text_in_base64(b"a" * 45 * MB)),
    "60 MB to redact a secret in": Noise(4, {200}, lambda: secret_after_thinking(b"a" * 60 * MB)),
    "60 MB for a guard's service": Noise(2, {200}, lambda: conversation(text=b"a" * 60 * MB, model=b"watched")),
    "a data URL with no data": Noise(
        8, {400}, lambda: attachment(b"image", b'"type":"url","url":"data:%b"' % (b"a" * MB))
    ),
    "a union of one definition": Noise(8, {200}, union_of_one_definition),
    "names of many words": Noise(8, {200}, names_of_many_words, route=GEMINI),
    "the most Chinese": Noise(4, {200}, lambda: conversation(text=CHINESE * 5_300_000 + EMOJI + LONG_NUMBER)),
    "the most escapes": Noise(4, {200}, lambda: conversation(text=b'\\"aaaaaaaaaa' * 4_900_000)),
    "JSON in a tool call": Noise(8, {400}, lambda: json_in_arguments(10 * MB), route="chat/completions"),
    "30 MB of empty objects": Noise(8, {400}, lambda: conversation(b"{}," * 10 * MB)),
    "30 MB of brackets": Noise(8, {400}, lambda: conversation(b"[" * 30 * MB)),
    "60 MB of closing brackets": Noise(4, {400}, lambda: conversation(b"]" * 60 * MB)),
    "gzip of empty objects": Noise(32, {400}, lambda: gzip.compress(conversation(b"{}," * 20 * MB), 1), header=GZIP),
    "a form of 60 MB": Noise(4, {200}, lambda: form(990, 9000), route="images/edits", header=FORM),
    "the same in one part": Noise(4, {200}, lambda: form(1, 8_500_000), route="images/edits", header=FORM),
    "storing many items": Noise(3, {200}, many_items, route="responses"),
    "storing a long item": Noise(4, {200}, long_item, route="responses"),
    "a conversation too long to store": Noise(
        4, {409}, lambda: b'{"items":[{"role":"user","content":"%b"}]}' % (b"a" * 60 * MB), route="conversations"
    ),
    "continuing many items": Noise(4, {200}, continuation, route="responses", history=many_items),
    "continuing a long item": Noise(16, {200}, continuation, route="responses", history=long_item),
    "listing many items": Noise(
        16, {200}, lambda id: b"", route="responses/{id}/input_items", history=many_items, method="GET"
    ),
    "listing a long item": Noise(
        16, {200}, lambda id: b"", route="responses/{id}/input_items", history=long_item, method="GET"
    ),
    "many hosted tools": Noise(2, {200}, hosted_tools, route="responses", key="rich"),
    "many documents to rank": Noise(2, {200}, documents, route="rerank", key="rich"),
    "an id of 60 MB": Noise(2, {400}, lambda: continuation(b"a" * 60 * MB), route="responses"),
    "60 MB to keep beside a summary": Noise(2, {200}, long_to_compact, route="responses/compact"),
    "dense tools for a stream to repeat": Noise(32, {200}, lambda: repeated_tools(75_000), route="responses"),
    "listing models": Noise(500, {200}, lambda: b"", route="models", method="GET"),
    "a revoked key": Noise(500, {401}, conversation, key="revoked"),
    "a new connection for each request": Noise(2000, {200}, conversation, header="connection: close"),
    "volleys on many connections": Noise(3000, {200}, conversation, in_step="send"),
    "the same, with a revoked key": Noise(3000, {401}, conversation, key="revoked", in_step="send"),
    "many clients that leave at once": asking(3000, b"unfinished", stream=True)._replace(in_step="leave"),
    "many streams": asking(1000, b"paced", stream=True),
    "long streams that come at once": asking(32, b"tokens", "responses", stream=True),
    "the same, not converted": asking(32, b"tokens", "chat/completions", stream=True),
    "replies of log probabilities": asking(2, b"logprobs", "chat/completions"),
    "the same, in one event": asking(2, b"streamed_logprobs", "responses", b"gpt", stream=True),
    "full batches of embeddings": asking(3, b"embeddings", "embeddings"),
    "replies of 100 MB of images": asking(4, b"images", "images/generations"),
    "streams of partial images": asking(16, b"partial_images", "images/generations", stream=True),
    "a converted image of 30 MB": asking(2, b"image", "responses", b"gemini"),
    "the same, streamed": asking(2, b"streamed_image", "responses", b"gemini", stream=True),
    "long replies to store": asking(32, b"long_text", "responses"),
    "long replies from the cache": asking(64, b"long_text", "chat/completions", b"cached"),
    "downloads of 200 MB": asking(4, b"sound", "audio/speech"),
    "refusals that quote the request": asking(100, b"refusal", "chat/completions", status=400),
    "unfinished uploads": Noise(6, set(), lambda: b" " * (63 << 20), withheld=1),
    "chunks of one byte": Noise(16, {200}, lambda: conversation(text=b"a" * 200_000), chunk=1),
    "the largest WebSocket frames": Noise(8, {200}, lambda: turn(b"a" * 16 * MB), is_socket=True),
    "the largest messages in fragments": Noise(8, {200}, lambda: turn(b"a" * 16 * MB, piece=1 << 17), is_socket=True),
    "long streams on WebSockets": Noise(16, {200}, lambda: turn(b"reply-tokens"), is_socket=True),
    "images of 30 MB on WebSockets": Noise(2, {200}, lambda: turn(b"reply-streamed_image", b"gemini"), is_socket=True),
    "WebSocket pings": Noise(16, {200}, lambda: turn(b"a") + frame(b"", opcode=9) * 20_000, is_socket=True),
}
MIXED = ("tiny requests", "60 KB of short turns", "the most messages", "the most fields", "the most wide text")


@functools.cache
def trusting_anyone():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def connect(url, **options):
    tls = trusting_anyone() if url.scheme == "https" else None
    return asyncio.open_connection(url.host, url.port, ssl=tls, **options)


async def discard_reply(reader, head):
    left, tail = int(head.partition(b"content-length: ")[2].partition(b"\r")[0] or -1), b""
    while left and not tail.endswith(b"\r\n0\r\n\r\n"):
        if not (piece := await reader.read(MB)):
            raise ConnectionError
        left, tail = left - len(piece), tail[-8:] + piece[-8:]


async def keep_sending(url, head, body, noise, everyone):
    while True:
        reader, writer = await connect(url)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                if noise.in_step == "send":
                    await everyone.wait()
                writer.write(head)
                writer.write(body)
                await writer.drain()
                lines = (await reader.readuntil(b"\r\n\r\n")).lower()
                await (everyone.wait() if noise.in_step == "leave" else discard_reply(reader, lines))
                print(lines.split()[1].decode())
                if noise.withheld or noise.in_step == "leave":
                    break


async def keep_sending_frames(url, key, frames):
    handshake = ("GET /v1/responses HTTP/1.1", "host: localhost", f"x-api-key: {key}", "connection: upgrade")
    handshake += ("upgrade: websocket", "sec-websocket-version: 13", f"sec-websocket-key: {'A' * 22}==", "\r\n")
    while True:
        reader, writer = await connect(url, limit=64 * MB)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            writer.write("\r\n".join(handshake).encode())
            await reader.readuntil(b"\r\n\r\n")
            while True:
                writer.write(frames)
                received = await reader.readuntil(b'"status":')
                while b'"response.completed"' not in received and b'"type":"error"' not in received:
                    received = await reader.readuntil(b'"status":')
                print((await reader.readexactly(3)).decode() if b'"type":"error"' in received else 200)


def in_chunks(body, size):
    pieces = [body[start : start + size] for start in range(0, len(body), size)]
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])


async def store(noise, url):
    url, body = url / "v1/responses", io.BytesIO(noise.history())
    async with ClientSession() as session, session.post(url, data=body, headers={"x-api-key": noise.key}) as reply:
        return json.loads(await reply.read())["id"]


async def senders(noise, url):
    id = await store(noise, url) if noise.history else None
    body = noise.body(id.encode()) if id else noise.body()
    if noise.is_socket:
        return [keep_sending_frames(url, noise.key, body) for _ in range(noise.connections)]
    route = noise.route.format(id=id)
    lines = (f"{noise.method} /v1/{route} HTTP/1.1", "host: localhost", f"x-api-key: {noise.key}", noise.header)
    framing = "transfer-encoding: chunked" if noise.chunk else f"content-length: {len(body) + noise.withheld}"
    head, body = "\r\n".join((*lines, framing, "\r\n")).encode(), in_chunks(body, noise.chunk) if noise.chunk else body
    everyone = asyncio.Barrier(noise.connections)
    return [keep_sending(url, head, body, noise, everyone) for _ in range(noise.connections)]


async def make(kinds, url):
    sending = [sender for kind in kinds for sender in await senders(KINDS[kind], url)]
    print("sending")
    await asyncio.gather(*sending)


if __name__ == "__main__":
    allow_many_sockets()
    uvloop.run(make(sys.argv[2:], URL(sys.argv[1])))
