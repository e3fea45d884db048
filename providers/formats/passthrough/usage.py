"""The usage of images, audio and reranking: as a reply reports it, and as a request foretells it."""

import io
import math
import wave
from typing import Any

from providers.formats.chat import usage as chat
from providers.formats.common.demand import image_usage, positive, short_text
from providers.formats.common.multipart import Form
from providers.formats.common.prompt import estimate_tokens
from providers.usage import MAX_CALLS, MAX_SECONDS, Usage, UsageReader

# Where no count is reported. The rates of tokens are those that OpenAI's prices by the minute imply.
_HEARD_TOKENS_A_SECOND = 17
_WRITTEN_TOKENS_A_SECOND = 4
_SPOKEN_TOKENS_A_CHARACTER = 1.4
_USUAL_BYTES_A_SECOND = 16_000  # of compressed audio: 128 kbit/s
_FEWEST_BYTES_A_SECOND = 1500
_MOST_INPUT_IMAGE_TOKENS = 6600  # at high fidelity
# Cohere counts a query for each hundred documents, and a long document as several.
_DOCUMENTS_A_QUERY = 100
_TOKENS_A_DOCUMENT = 500


def read_usage(document: dict[str, Any]) -> Usage | None:
    reader = UsageReader()
    usage = reader.usage = chat.read_usage(document) or reader.usage
    report = document.get("usage")
    if type(report) is dict and usage == Usage():
        reader.vendor_fields(report)  # xAI's images have a cost, but no tokens
    for holder, name in ((report, "seconds"), (report, "prompt_audio_seconds"), (document, "duration")):
        if "text" in document and not usage.amount("seconds"):  # a transcript
            usage.add("seconds", reader.number(holder, name, MAX_SECONDS))
    if type(meta := document.get("meta")) is dict:  # Cohere
        billed = meta.get("billed_units")
        usage.add("queries", reader.count(billed, "search_units", MAX_CALLS))
        usage.add("input_images", reader.count(billed, "images", MAX_CALLS))
        if not usage.input_tokens:
            usage.input_tokens = reader.count(billed, "input_tokens") or reader.count(billed, "total_tokens") or 0
    if pages := document.get("usage_info"):  # Mistral
        usage.add("pages", reader.count(pages, "pages_processed", MAX_CALLS))
        usage.add("annotated_pages", reader.count(pages, "pages_processed_annotation", MAX_CALLS))
    _read_output(reader, document)
    return usage if usage != Usage() else None


def _read_output(reader: UsageReader, document: dict[str, Any]) -> None:
    usage, kind = reader.usage, document.get("type")
    if type(data := document.get("data")) is list:
        usage.add("images", sum(type(one) is dict and bool(one.get("b64_json") or one.get("url")) for one in data))
    elif kind in ("image_generation.completed", "image_edit.completed"):
        usage.add("images", 1)
    modality = "image" if usage.amount("images") else "audio" if kind == "speech.audio.done" else ""
    if modality and not usage.amount(f"{modality}_output"):  # the route says what the report does not
        reader.output_modality(modality, usage.output_tokens - usage.reasoning_tokens)
    if type(svg := document.get("svg_usage")) is dict and (drawn := chat.read_usage({"usage": svg})):
        usage.delegated = ((str(svg.get("model")), drawn),)


def for_images(body: dict[str, Any], form: Form | None, at_most: bool) -> Usage:
    usage = image_usage(positive(body.get("n"), 1), body, at_most=at_most)
    usage.guessed += ("images",)
    quality = short_text(body.get("quality") or "standard")
    size = short_text(body.get("size") or body.get("resolution") or "1024x1024")
    usage.modifiers = tuple(name[:40].lower() for name in (f"{quality}/{size}", size, quality))
    if at_most:
        given = len(form.files()) if form else len(images) if type(images := body.get("images")) is list else 0
        usage.input_tokens = given * _MOST_INPUT_IMAGE_TOKENS
    return usage


def for_speech(body: dict[str, Any], at_most: bool) -> Usage:
    characters = len(text) if type(text := body.get("input")) is str else 0
    tokens = math.ceil(characters * _SPOKEN_TOKENS_A_CHARACTER * (4 if at_most else 1))  # a quarter is the least speed
    usage = Usage(output_tokens=tokens, guessed=("audio_output",))
    usage.add("characters", characters)
    usage.add("audio_output", tokens)
    return usage


def for_transcript(form: Form | None, at_most: bool) -> Usage:
    audio = max(form.files(), key=len, default=b"") if form else b""
    rate = _wav_bytes_a_second(audio) or (_FEWEST_BYTES_A_SECOND if at_most else _USUAL_BYTES_A_SECOND)
    seconds = min(math.ceil(len(audio) / rate) if at_most else max(1, round(len(audio) / rate)), MAX_SECONDS)
    usage = Usage(seconds * _HEARD_TOKENS_A_SECOND, seconds * _WRITTEN_TOKENS_A_SECOND)
    usage.guessed = ("seconds", "audio_input")
    usage.add("seconds", seconds)
    usage.add("audio_input", usage.input_tokens)
    return usage


def _wav_bytes_a_second(audio: bytes | memoryview) -> int:
    try:
        with wave.open(io.BytesIO(audio[:4096])) as header:
            return int(header.getframerate() * header.getnchannels() * header.getsampwidth())
    except (wave.Error, EOFError, RuntimeError):
        return 0


def for_rerank(body: dict[str, Any], at_most: bool) -> Usage:
    documents = given if type(given := body.get("documents")) is list else []
    pieces, usage = len(documents), Usage(guessed=("queries",))
    if at_most:  # the query is read again with each document
        usage.input_tokens = len(documents) * estimate_tokens(body.get("query"))
        pieces += (usage.input_tokens + estimate_tokens(documents)) // _TOKENS_A_DOCUMENT
    usage.add("queries", max(1, math.ceil(pieces / _DOCUMENTS_A_QUERY)))
    return usage
