"""What `make fuzz` feeds: functions of some bytes that raise only if a parser of ours has a fault.

Changing bytes of JSON mostly breaks its syntax. So several targets read their input as edits to a valid document.
"""

import contextlib
import copy
import json
import struct
import tempfile
import zlib
from pathlib import Path
from unittest.mock import patch

import orjson
import yaml

from gateway.catalog.compiler import compile_catalog
from gateway.catalog.loading import load_file
from gateway.catalog.problems import CatalogError
from gateway.errors import GatewayError
from providers.client_request import needs, state_refs
from providers.formats.common import json_parsing, sse
from providers.formats.common.ir import InvalidRequest
from providers.formats.common.multipart import Form, MalformedForm
from providers.formats.converse import eventstream
from providers.formats.registry import MAIN_SURFACES
from tests.providers.formats import samples
from tests.providers.formats.samples import prepare
from tests.support.reading import read_call

ODD = [None, True, False, 0, -1, 1, 0.5, 2**63, 2**70, 1e308, "", " ", "x", "\n", "é\u2028", "[DONE]", "data:,", [], {}]
ODD += [[None], [[]], [{}], [0], ["x"], {"type": None}, {"type": []}, {"type": "x"}, {"": {}}]
EXAMPLES = [path.read_bytes() for path in sorted((Path(__file__).parents[2] / "config").glob("*hosted.yaml"))]


def _places(value):
    for key in range(len(value)) if type(value) is list else value if type(value) is dict else ():
        yield value, key
        yield from _places(value[key])


def edited(document, edits):
    """Each three bytes pick a place, and delete it, or put there an odd value or one from another place."""
    holder = [json.loads(json.dumps(document))]
    for place, choice in struct.iter_unpack(">HB", edits[: min(24, len(edits) // 3 * 3)]):
        if not (places := list(_places(holder[0]))):
            break
        parent, key = places[place % len(places)]
        other, its_key = places[(place + choice * 7) % len(places)]
        if choice < 64:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(ODD[choice % len(ODD)] if choice < 192 else other[its_key])
    return holder[0]


def _pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def _framed(framer, pieces):
    blocks = [*map(framer.feed, pieces), framer.rest()]
    return [(event.name, event.data) for block in blocks for event in sse.events(block)]


def server_sent_events(data):
    whole = _framed(sse.Framer(), [data])
    assert whole == _framed(sse.Framer(), _pieces(data, 1)) == _framed(sse.Framer(), _pieces(data, 5))


def aws_event_stream(data):
    """The checksums are made to match, or nothing would get past them."""
    prelude = struct.pack(">II", len(data[1:]) + 16, data[0] if data else 0)
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + data[1:]
    for stream in (data, (frame + struct.pack(">I", zlib.crc32(frame))) * 2):
        assert _framed(eventstream.Framer(), [stream]) == _framed(eventstream.Framer(), _pieces(stream, 7))


def multipart(data):
    kind = "multipart/form-data; boundary=b"
    try:
        form = Form(data, kind)
    except MalformedForm:
        return
    assert Form(form.edit((), {"model": "ours"}, None), kind).text["model"] == "ours"


def json_in_pieces(data):
    def parsed(parse):
        with contextlib.suppress(ValueError):
            return repr(parse(data[1:]))

    if data.count(b"[") + data.count(b"{") < 500:  # deeper ones are refused in another way
        with patch.multiple(json_parsing, MANY_VALUES=-1, _WINDOW=2 + sum(data[:1]) % 30):
            assert parsed(json_parsing.loads) == parsed(orjson.loads)


def relays(data):
    choice, mode, edits = *data[:2].ljust(2, b"\0"), data[2:]
    client, upstream = samples.PAIRS[choice % len(samples.PAIRS)]
    exchange = samples.exchange(client, upstream, samples.ASK[client] | {"stream": mode % 4 < 2})
    if mode % 4 >= 2:
        body = edits if mode % 2 else json.dumps(edited(json.loads(samples.WHOLE[upstream]), edits)).encode()
        _check_usage(exchange.read(body).usage)
        return
    events = [] if mode % 2 else edited(samples.EVENTS[upstream], edits)
    framable = [e for e in events if (type(e) is dict and e) or upstream in ("chat", "gemini")]
    relay = exchange.relay()
    relay.on_output = lambda: None  # so that keep-alives are told from output
    for piece in [edits] if mode % 2 else samples.frames(upstream, framable):
        if not (relay.done or relay.failure):
            relay.feed(piece)
    if not (relay.done or relay.failure):
        relay.finish()
    assert (relay.done or relay.failure) and relay.output_estimate() >= 0
    _check_usage(relay.usage)


def _check_usage(usage):
    for count in (usage.input_tokens, usage.output_tokens, usage.cached_tokens or 0) if usage else ():
        assert type(count) is int and 0 <= count < 2**63, usage


_ERROR = {"message": "Retry in 2.5s.", "type": "rate_limit_error", "code": 429, "status": "UNAVAILABLE", "param": "n"}
_ERROR |= {"details": [{"@type": "google.rpc.RetryInfo", "retryDelay": "3s"}], "metadata": {"raw": "{}"}}
_HEADERS = ("retry-after", "retry-after-ms", "x-ratelimit-reset-requests", "x-amzn-errortype", "x-should-retry")


def errors(data):
    choice, header, rest = *data[:2].ljust(2, b"\0"), data[2:]
    status = (200, 301, 400, 401, 402, 403, 404, 408, 413, 422, 429, 500, 503, 529)[choice % 14]
    headers = {_HEADERS[header % len(_HEADERS)]: rest[:40].decode(errors="surrogateescape")}
    for body in (rest, json.dumps(edited({"error": _ERROR, "detail": [{"msg": "x"}]}, rest)).encode()):
        failure = samples.adapter("bedrock").classify(status, body, headers)
        assert failure.retry_after is None or 0 <= failure.retry_after < float("inf")
        for client in samples.CLIENTS:
            MAIN_SURFACES[client].refusal_body(failure)


def _conversation(client):
    reply, image = json.loads(samples.WHOLE[client]), "data:image/png;base64,AAAA"
    if client == "chat":
        turns = [reply["choices"][0]["message"], {"role": "tool", "tool_call_id": "call_0", "content": "Rain."}]
        turns += [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": image}}]}]
        more = {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": samples.SCHEMA}}}
        more |= {"tool_choice": {"type": "function", "function": {"name": "weather"}}, "stop": ["x"], "n": 1}
    elif client == "responses":
        turns = [*reply["output"], {"type": "function_call_output", "call_id": "call_0", "output": "Rain."}]
        turns += [{"role": "user", "content": [{"type": "input_image", "image_url": image}]}]
        more = {"text": {"format": {"type": "json_object"}}, "tool_choice": "auto", "max_output_tokens": 99}
    else:
        picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
        result = {"type": "tool_result", "tool_use_id": "call_0", "content": [picture]}
        result["cache_control"] = {"type": "ephemeral", "ttl": "1h"}
        turns = [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}]
        more = {"tool_choice": {"type": "auto"}, "stop_sequences": ["x"]}
    field = "input" if client == "responses" else "messages"
    common = {"model": "m", "stream": True, "temperature": 0.5, "metadata": {"user_id": "u"}, "session_id": "s"}
    return samples.ASK[client] | more | common | {field: [*samples.ASK[client][field], *turns]}


CONVERSATIONS = {client: _conversation(client) for client in samples.CLIENTS}


def requests(data):
    choice, rest = data[0] if data else 0, data[1:]
    client = samples.CLIENTS[choice % 3]
    raw = rest if choice >= 128 else json.dumps(edited(CONVERSATIONS[client], rest)).encode()
    try:
        call = read_call(client, raw)
    except GatewayError:
        return
    needs(call)
    state_refs(call)
    for upstream, (kind, model) in samples.UPSTREAMS.items():
        if not samples.obstacle(call, upstream):
            with contextlib.suppress(InvalidRequest):
                assert type(json.loads(prepare(call, samples.adapter(kind), upstream, model, None).body)) is dict


class _Variables(dict):
    def __init__(self):
        names = {name.partition(b"}")[0].decode() for text in EXAMPLES for name in text.split(b"${")[1:]}
        super().__init__({name: f"dummy-{name}" for name in names})


_PARSED, _VARIABLES = [yaml.safe_load(text) for text in EXAMPLES], _Variables()


def catalogs(data):
    if data[:1] == b"\0":
        data = json.dumps(edited(_PARSED[len(data) % len(_PARSED)], data[1:]), ensure_ascii=False).encode()
    if b"prices_file" in data:  # it would read a file of the fuzzer's choosing
        return
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        try:
            source = load_file(Path(file.name), _VARIABLES)
        except CatalogError as error:
            assert str(error)
        else:
            compile_catalog(source.catalog, source.price_list)


def _frame_seed(frame):
    return frame[7:8] + frame[12:-4]


_FORM = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nm\r\n--b\r\n'
_FORM += b'Content-Disposition: form-data; name=file; filename="a"\r\nContent-Type: audio/wav\r\n\r\n\0\r\n--b--\r\n'
SEEDS = {
    server_sent_events: [b"\xef\xbb\xbfevent: a\r\ndata: b\r\n\r\n: c\rdata\r\rdata: d\n\n"],
    aws_event_stream: [
        _frame_seed(samples.invoke_frame({"type": "ping"})),
        _frame_seed(samples.aws_frame("throttlingException", {"message": "Wait."}, "exception")),
        samples.STREAM["converse"],
    ],
    multipart: [_FORM],
    json_in_pieces: [b'\3{"a":[1,{"b":"\\",\\\\"},[[],2.5]],"c":{"d":null,"d":[true,"]"]}}'],
    relays: [
        bytes([number, mode]) + tail
        for number, (_, upstream) in enumerate(samples.PAIRS)
        for mode, tail in enumerate([b"\0\1\2", samples.STREAM[upstream], b"\0\1\2", samples.WHOLE[upstream]])
    ],
    errors: [b"\x0a\x00" + tail for tail in (b"2.5", b"Fri, 01 Jan 2100 00:00:00 GMT", json.dumps(_ERROR).encode())],
    requests: [
        seed
        for number, body in enumerate(CONVERSATIONS.values())
        for seed in (bytes([number, 0, 1, 2]), bytes([129 + number]) + json.dumps(body).encode())
    ],
    catalogs: [*EXAMPLES, b"\0", b"\0\0", b"x-a: &a {name: p}\nproviders:\n- <<: *a\n  type: !!str ${A:-vllm}\n"],
}
TARGETS = {target.__name__: target for target in SEEDS}
