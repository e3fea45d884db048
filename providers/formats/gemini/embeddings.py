"""Between OpenAI's embeddings and Gemini's embedContent and batchEmbedContents, in both directions."""

import base64
import struct
from collections.abc import Callable

from providers.failures import broken, classify
from providers.formats.common import piecewise
from providers.formats.common.decoding import label, maybe, need
from providers.formats.common.encoding import present
from providers.formats.common.ir import InvalidRequest, Json, NotConvertible
from providers.formats.common.relay import Reply
from providers.formats.common.reply_events import dumps, loads
from providers.formats.gemini import fields
from providers.formats.gemini.history import stored_file
from providers.usage import BYTES_PER_TOKEN, Usage, count

MAX_INPUTS = 100  # Gemini's limit for one batch


def resource_name(model: str) -> str:
    return f"models/{model.removeprefix('models/')}"


def inputs(body: Json) -> list[str]:
    texts = body.get("input")
    texts = [texts] if type(texts) is str else texts
    if type(texts) is not list or not 0 < len(texts) <= MAX_INPUTS or any(type(text) is not str for text in texts):
        raise NotConvertible("input")  # token ids mean nothing to another tokenizer
    return texts


def check(body: Json) -> None:
    maybe(body, "dimensions", int)
    inputs(body)


def encode(body: Json, model: str) -> Json:
    size = present(outputDimensionality=maybe(body, "dimensions", int))
    name = resource_name(model)
    return {"requests": [{"model": name, "content": {"parts": [{"text": text}]}} | size for text in inputs(body)]}


def _vectors(document: Json) -> tuple[list[Json], int | None]:
    return document["embeddings"], count(document.get("usageMetadata"), "promptTokenCount")


def read_reply(
    reply: bytes, body: Json, model: str, vectors: Callable[[Json], tuple[list[Json], int | None]] = _vectors
) -> Reply:
    """`vectors` finds the embeddings in the reply, and its count of tokens."""
    texts = inputs(body)
    try:
        document = loads(reply)
        if document.get("error"):
            return Reply(reply, failure=classify(200, reply))
        embeddings, reported = vectors(document)
        data = []
        for index, (embedding, _) in enumerate(zip(embeddings, texts, strict=True)):
            vector = embedding["values"]
            packed = struct.pack(f"<{len(vector)}f", *vector)
            value = base64.b64encode(packed).decode() if body.get("encoding_format") == "base64" else vector
            data.append({"object": "embedding", "index": index, "embedding": value})
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, struct.error):
        return Reply(reply, failure=broken("sent something that its format does not allow"))
    tokens = reported or -(-sum(map(len, texts)) // BYTES_PER_TOKEN)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    output = dumps({"object": "list", "data": data, "model": model, "usage": usage})
    return Reply(output, Usage(reported) if reported else None)


# A client's requests in Gemini's format


def batch(body: Json) -> list[tuple[Json, str]]:
    requests = list(fields.each(fields.read(body), "requests"))
    if not requests:
        raise InvalidRequest("requests must hold at least one request", "requests")
    return requests


def _parts(request: Json, at: str) -> list[tuple[Json, str]]:
    return list(fields.each(fields.inner(request, "content", at), "parts", fields.place(at, "content")))


def check_request(request: Json, at: str) -> None:
    if not (parts := _parts(request, at)):
        where = fields.place(at, "content")
        raise InvalidRequest(f"{where} must hold at least one part", where)
    for part, where in parts:
        file = fields.inner(part, "fileData", where)
        if file and stored_file(need(file, "fileUri", str, f"{where}.fileData")) is not None:
            raise InvalidRequest(f"{where} is a stored file. Send the file itself, as inlineData.", where)


def decode_one(body: Json) -> tuple[Json, list[str]]:
    return _decode([(fields.read(body), "")])


def decode_batch(body: Json) -> tuple[Json, list[str]]:
    return _decode(batch(body))


def _decode(requests: list[tuple[Json, str]]) -> tuple[Json, list[str]]:
    texts, sizes, dropped = [], set(), []
    for request, at in requests:
        parts = _parts(request, at)
        for part, where in parts:
            if type(part.get("text")) is not str:
                raise NotConvertible(where, "Only text can be embedded by this model.")
        texts.append(piecewise.join("\n", [part["text"] for part, _ in parts]))
        settings = request | fields.inner(request, "embedContentConfig", at)
        sizes.add(fields.integer(settings, "outputDimensionality", at))
        known = ("model", "content", "outputDimensionality", "embedContentConfig")
        dropped += [label(name) for name in settings if name not in known]
    if len(sizes) > 1:
        raise NotConvertible("outputDimensionality", "Give the same one in every request of a batch.")
    return {"input": texts} | present(dimensions=sizes.pop()), dropped


def write_batch(reply: Json) -> Json:
    ordered = sorted(reply["data"], key=lambda entry: entry.get("index", 0))
    usage = present(promptTokenCount=count(reply.get("usage"), "prompt_tokens"))
    return {"embeddings": [{"values": entry["embedding"]} for entry in ordered]} | present(usageMetadata=usage)


def write_one(reply: Json) -> Json:
    written = write_batch(reply)
    return {"embedding": written.pop("embeddings")[0]} | written
