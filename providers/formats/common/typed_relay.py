"""What the pass-through relays of Responses and Messages share: streams whose events each name their type."""

import re
from abc import abstractmethod
from typing import Any, ClassVar

import orjson

from providers.failures import Failure, as_text, broken, classify
from providers.formats.common import large_replies, sse
from providers.formats.common.relay import EventRelay, Framing
from providers.usage import BYTES_PER_TOKEN


def document(data: bytes) -> dict[str, Any] | None:
    try:
        value = large_replies.loads(data)
    except (ValueError, RecursionError):
        return None
    return value if type(value) is dict else None


def dicts(value: object) -> list[dict[str, Any]]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def child(holder: dict[str, Any], name: str) -> dict[str, Any]:
    value = holder.get(name)
    return value if type(value) is dict else {}


# A JSON string, for the patterns of plain deltas. Possessive, so that a mismatch costs one pass.
STRING = rb'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrtu])*+"'


class TypedRelay(EventRelay):
    # One well-formed delta, with its text as group 1. Once output has begun these pass undecoded.
    plain_delta: ClassVar[re.Pattern[bytes]]

    def __init__(self, framer: Framing | None = None) -> None:
        super().__init__(framer)
        self._deltas = self._text_bytes = 0

    def on_block(self, block: bytes) -> bytes:
        if self.done or self.failure:
            return b""
        position = 0
        while self.started and (found := self.plain_delta.match(block, position)):
            start, end = found.span(1)
            self._deltas += 1
            self._text_bytes += end - start - 2
            position = found.end()
            if position == len(block):
                return block
        return block[:position] + super().on_block(block[position:])

    def on_event(self, event: sse.Event) -> bytes:
        if not event.data or event.data.strip() == b"[DONE]":
            return event.raw
        if (fields := document(event.data)) is None:
            self.failure = broken("sent an event that is not a JSON object")
        elif fields.get("type") == "error" or fields.get("error") or event.name == b"error":
            self.failure = classify(200, event.data)
        else:
            self.failure = self.inspect(as_text(fields.get("type")), fields)
        return b"" if self.failure else event.raw

    def saw_text(self, text: object) -> None:
        if type(text) is str and text:
            self.started = True
            self._deltas += 1
            self._text_bytes += len(orjson.dumps(text)) - 2

    @abstractmethod
    def inspect(self, kind: str, event: dict[str, Any]) -> Failure | None: ...

    def output_estimate(self) -> int:
        return max(self._deltas, self._text_bytes // BYTES_PER_TOKEN)
