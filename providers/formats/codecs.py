"""The conversational formats, and how far each is from the others."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from providers.formats import chat_request, converse, gemini, messages_request, responses_request
from providers.formats.chat_reply import ChatReader, ChatWriter
from providers.formats.ir import Json, Request, Target
from providers.formats.messages_reply import MessagesReader, MessagesWriter
from providers.formats.responses_reply import ResponsesReader, ResponsesWriter
from providers.formats.writer import Context, Reader, Writer


@dataclass(frozen=True, slots=True)
class ClientCodec:
    decode: Callable[[Json], Request]
    writer: Callable[[Context], Writer]
    nearest: tuple[str, ...]  # the upstream formats, by how little a conversion loses


@dataclass(frozen=True, slots=True)
class UpstreamCodec:
    encode: Callable[[Request, Target], Json]
    reader: Callable[[Writer], Reader]
    route: str


CLIENTS = {
    "chat": ClientCodec(chat_request.decode, ChatWriter, ("chat", "responses", "messages", "gemini", "converse")),
    "responses": ClientCodec(
        responses_request.decode, ResponsesWriter, ("responses", "chat", "messages", "gemini", "converse")
    ),
    "messages": ClientCodec(
        messages_request.decode, MessagesWriter, ("messages", "converse", "responses", "chat", "gemini")
    ),
}
UPSTREAMS = {
    "chat": UpstreamCodec(chat_request.encode, ChatReader, "chat/completions"),
    "responses": UpstreamCodec(responses_request.encode, ResponsesReader, "responses"),
    "messages": UpstreamCodec(messages_request.encode, MessagesReader, "messages"),
    "gemini": UpstreamCodec(gemini.encode, gemini.GeminiReader, "generateContent"),
    "converse": UpstreamCodec(converse.encode, converse.ConverseReader, "converse"),
}


def nearest(client_format: str, formats: Iterable[str]) -> tuple[str, int] | None:
    """The format in which to speak to an upstream that has `formats`, and its distance: 0 is no conversion.

    None if the upstream cannot serve such a call at all.
    """
    formats = tuple(formats)
    if codec := CLIENTS.get(client_format):
        return next(((name, distance) for distance, name in enumerate(codec.nearest) if name in formats), None)
    if "chat" in formats or "responses" in formats:  # OpenAI's other routes come with these
        return client_format, 0
    return ("gemini", 1) if client_format == "embeddings" and "gemini" in formats else None
