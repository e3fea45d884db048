"""OpenAI's chat and completions replies, passed through as they are."""

import re
from collections.abc import Callable
from typing import Any

import orjson

from providers.failures import Failure, as_text, broken, classify
from providers.formats.chat.usage import read_usage
from providers.formats.common import large_replies, sse
from providers.formats.common.finish_reasons import finish_failure
from providers.formats.common.relay import EventRelay, Reply
from providers.usage import BYTES_PER_TOKEN, Usage

ReadUsage = Callable[[dict[str, Any]], Usage | None]

# Once output has begun, only events that match this are decoded. Quotes inside text are escaped, so cannot match.
_NOTABLE = re.compile(rb'"(?:usage"\s*:\s*\{|error"|finish_reason"\s*:\s*"|timings"|audio"\s*:\s*\{)')
_USUAL_REASONS = (None, "stop", "length", "tool_calls")


def is_error(document: dict[str, Any]) -> bool:
    return bool(document.get("error")) or document.get("object") == "error"


def read_reply(body: bytes, read: ReadUsage = read_usage) -> Reply:
    """Look into a whole JSON reply for an error and for usage."""
    try:
        document = large_replies.loads(body)
    except (ValueError, RecursionError):
        return Reply(body, failure=broken("sent a reply that is not JSON"))
    if type(document) is not dict:
        return Reply(body)
    if is_error(document):
        return Reply(body, failure=classify(200, body))
    choices = _choices(document)
    is_unusual = choices and choices[0].get("finish_reason") not in _USUAL_REASONS
    if is_unusual and (failure := choice_failure(choices[0], has_output=_says_anything(choices[0]))):
        return Reply(body, read_usage(document), failure)
    ids = _audio_ids(choices)
    if (usage := read(document)) and usage.output_tokens:
        return Reply(body, usage, state_ids=ids)
    return Reply(body, usage, output_estimate=-(-_output_length(document) // BYTES_PER_TOKEN), state_ids=ids)


def _audio_ids(choices: list[dict[str, Any]]) -> tuple[str, ...]:
    """A later turn gives a spoken reply back by its id."""
    ids: tuple[str, ...] = ()
    for choice in choices:
        message = choice.get("delta") or choice.get("message")
        if type(message) is dict and type(audio := message.get("audio")) is dict and type(id := audio.get("id")) is str:
            ids += (id,)
    return ids


def choice_failure(choice: dict[str, Any], *, has_output: bool) -> Failure | None:
    reason = choice.get("finish_reason")
    return None if reason in _USUAL_REASONS else finish_failure(reason, has_output, choice.get("error"))


def _says_anything(choice: dict[str, Any]) -> bool:
    message = choice.get("delta") or choice.get("message")
    return type(message) is dict and any(value for name, value in message.items() if name != "role")


def _choices(document: dict[str, Any]) -> list[dict[str, Any]]:
    choices = document.get("choices")
    return [choice for choice in choices if type(choice) is dict] if type(choices) is list else []


def _output_length(document: dict[str, Any]) -> int:
    """Characters of real output: text, reasoning, refusals or tool calls, but not a role."""
    length = 0
    for choice in _choices(document):
        message = choice.get("delta") or choice.get("message")
        values = message.items() if type(message) is dict else [("text", choice.get("text"))]
        length += sum(len(as_text(value)) for name, value in values if value and name != "role")
    return length


class ChatRelay(EventRelay):
    terminal_event = sse.encode(b"[DONE]")

    def __init__(self, *, withhold_usage: bool = False, choices: int = 1) -> None:
        super().__init__()
        self._withhold_usage = withhold_usage
        self._unfinished = choices
        self._audio_ids: tuple[str, ...] = ()
        # For the estimate: the events and bytes since output began, and how much of an event is not text.
        self._events = self._bytes = self._envelope = 0

    def on_block(self, block: bytes) -> bytes:
        plain = block.endswith(b"}\n\n") and b"[DONE]" not in block and b"error\n" not in block
        if self.started and plain and not _NOTABLE.search(block):
            self._events += block.count(b"}\n\n")
            self._bytes += len(block)
            return block
        return super().on_block(block)

    def on_event(self, event: sse.Event) -> bytes:
        if not event.data:
            return event.raw
        if event.data.strip() == b"[DONE]":
            if not self.started:
                self.failure = broken("ended its stream with no output and no finish reason")
                return b""
            self.done = True
            return event.raw
        try:
            document = large_replies.loads(event.data)
        except (ValueError, RecursionError):
            document = None
        if type(document) is not dict:
            self.failure = broken("sent an event that is not a JSON object")
            return b""
        if is_error(document) or event.name == b"error":
            self.failure = classify(200, event.data)
            return b""
        choices = _choices(document)
        for choice in choices:
            if choice.get("finish_reason"):
                self.failure = choice_failure(choice, has_output=self.started or _says_anything(choice))
                if self.failure:
                    self.usage = read_usage(document) or self.usage
                    return b""
                self._unfinished -= 1
                self.finished = self._unfinished <= 0
                self.started = True  # an empty answer is an answer
        if length := _output_length(document):
            self.started = True
            self._envelope = self._envelope or len(event.raw) - length
            self._events += 1
            self._bytes += self._envelope + length
            if (ids := _audio_ids(choices)) and ids != self._audio_ids:  # every delta may repeat them
                self.state_ids += ids
                self._audio_ids = ids
        self.usage = read_usage(document) or self.usage
        if self._withhold_usage and document.pop("usage", None):
            return sse.encode(orjson.dumps(document)) if choices else b""
        return event.raw

    def output_estimate(self) -> int:
        return max(self._events, (self._bytes - self._events * self._envelope) // BYTES_PER_TOKEN)


class OpaqueRelay(EventRelay):
    """An event stream of a route that we do not know, such as transcription: any data is output."""

    def __init__(self, read: ReadUsage = read_usage) -> None:
        super().__init__()
        self._read = read

    def on_event(self, event: sse.Event) -> bytes:
        self.started = self.started or bool(event.data)
        if _NOTABLE.search(event.data):
            reply = read_reply(event.data, self._read)
            if reply.usage and self.usage and self.usage.amount("images"):  # each image has an event of its own
                self.usage.include(reply.usage)
            else:
                self.usage = reply.usage or self.usage
            if reply.failure and reply.failure.body:
                self.failure = reply.failure
                return b""
        return event.raw

    def ends_by_closing(self) -> bool:
        return self.started

    def output_estimate(self) -> int:
        return 0
