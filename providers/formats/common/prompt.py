"""What a model reads of a request, in one shape for every format. Affinity keys and size estimates are made of it."""

from typing import Any

from msgspec import Struct

from providers.formats.common import piecewise
from providers.formats.common.ir import Json
from providers.usage import BYTES_PER_TOKEN

MEDIA_TOKENS = 1000  # the allowance for an image, a sound or a file, whatever its size
TEXT_TYPES = ("text", "input_text", "output_text")


class MediaType(Struct, frozen=True):
    capability: str
    sources: tuple[str, ...]  # the fields that may hold its data, URL or id
    source_types: tuple[type, ...] = (dict, str)  # empty if only the upstream can judge


MEDIA_TYPES = {
    "image": MediaType("vision", ("source",), (dict,)),
    "image_url": MediaType("vision", ("image_url",)),
    "input_image": MediaType("vision", ("image_url", "file_id")),
    "video_url": MediaType("vision", ("video_url",), ()),
    "document": MediaType("documents", ("source",), (dict,)),
    "file": MediaType("documents", ("file",)),
    "input_file": MediaType("documents", ("file_data", "file_id", "file_url")),
    "input_audio": MediaType("audio", ("input_audio",)),
    "audio_url": MediaType("audio", ("audio_url",), ()),
}


class MediaBlock(Struct, gc=False):
    block: Json


PromptPart = Any  # a string is text, a MediaBlock is media, and anything else is read as its JSON


class PromptMessage(Struct, gc=False):
    role: str
    content: str | list[PromptPart]  # a string only if the message has nothing else
    output: list[PromptPart] | None = None  # a tool's result, which may hold images
    fields: Json | None = None  # the rest that the model reads, such as tool calls, in no particular order


class Prompt(Struct):
    """Without cache markers and whatever else clients change between turns. It refers to the body, and copies none."""

    tools: list[Any] = []
    system: PromptMessage | None = None  # if it has a field of its own
    messages: list[PromptMessage] = []
    texts: list[Any] = []  # in place of messages: plain prompts, each a text or an array of token ids


def is_media(block: Json) -> bool:
    kind, source = block.get("type"), block.get("source")
    if kind == "document" and type(source) is dict and source.get("type") in ("text", "content"):
        return False
    return type(kind) is str and kind in MEDIA_TYPES


def is_token_ids(value: Any) -> bool:
    return type(value) is list and set(map(type, value)) <= {int}


def estimate_tokens(value: Any) -> int:
    """For the fields of a request that has no `Prompt`."""
    if type(value) is str:
        is_data_url = value.startswith("data:") and ";base64," in value[:128] and " " not in value[:4096]
        return min(MEDIA_TOKENS, len(value)) if is_data_url else -(-len(piecewise.utf8(value)) // BYTES_PER_TOKEN)
    if type(value) is list:
        return len(value) if is_token_ids(value) else sum(map(estimate_tokens, value))
    if type(value) is dict:
        return MEDIA_TOKENS if is_media(value) else sum(map(estimate_tokens, value.values()))
    return 0
