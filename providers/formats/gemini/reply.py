"""Gemini's generateContent replies, to and from the intermediate form."""

from typing import Any

from providers.failures import broken, gave_up
from providers.formats.common import sse
from providers.formats.common.decoding import data_url
from providers.formats.common.encoding import present
from providers.formats.common.ir import Json
from providers.formats.common.reasoning_tokens import ReasoningSignature, SignedReasoning
from providers.formats.common.reply_events import (
    Block,
    BlockKind,
    ReplyContext,
    ReplyFailed,
    ReplyReader,
    ReplyWriter,
    StopReason,
    dumps,
    loads,
    reported,
    split_data_url,
    string,
)
from providers.formats.gemini import fields, signatures
from providers.formats.gemini.adapt import config_of
from providers.formats.gemini.usage import read_usage

_STOPS = {"STOP": StopReason.END, "MAX_TOKENS": StopReason.LENGTH, "CONTINUATION": StopReason.LENGTH}
_REASONS = {StopReason.LENGTH: "MAX_TOKENS", StopReason.FILTER: "SAFETY"}


class GeminiReader(ReplyReader):
    """The stream has no last event: it is whole if it closes after a finish reason."""

    _grounding: object = None

    def event(self, event: Any) -> None:
        writer = self.writer
        if "error" in event:
            raise reported(event)
        candidates = event.get("candidates")
        if candidates and "groundingMetadata" in candidates[0]:
            self._grounding = candidates[0]["groundingMetadata"] or self._grounding
        # Every event repeats the counts; only the first and the last say anything that is needed.
        if not writer.usage or not candidates or self.complete or "finishReason" in candidates[0]:
            writer.usage = read_usage(event.get("usageMetadata"), self._grounding) or writer.usage
        if not candidates:
            if event.get("promptFeedback", {}).get("blockReason"):
                writer.stop, self.complete = StopReason.FILTER, True
            return
        candidate = candidates[0]
        for part in (candidate.get("content") or {}).get("parts") or ():
            if len(part) == 1 and (text := part.get("text")):
                writer.text(text)
            else:
                self._part(part)
        if reason := candidate.get("finishReason"):
            self.check_finish(reason)
            writer.stop, self.complete = _STOPS.get(reason, StopReason.FILTER), True

    def _part(self, part: Json) -> None:
        writer, signature = self.writer, part.get("thoughtSignature")
        if call := part.get("functionCall"):
            id = string(call.get("id") or writer.new_call_id())
            if signature:
                writer.signature(ReasoningSignature("gemini", string(signature), "call", id))
            writer.call(id, call["name"])
            writer.arguments(dumps(call.get("args") or {}).decode())
            writer.close()
            return
        if media := part.get("inlineData"):
            if not part.get("thought"):  # the drafts that it makes while it thinks are not the answer
                writer.image(data_url(string(media["mimeType"]), string(media["data"])))
            return
        if (text := part.get("text")) and part.get("thought"):
            writer.reasoning(text)
            text = None
        if signature:
            writer.signature(ReasoningSignature("gemini", string(signature), "text"))
        if text:
            writer.text(text)

    def whole(self, document: Any) -> None:
        for event in document if type(document) is list else [document]:  # a list is a stream that is not SSE
            self.event(event)
        if not self.complete:
            raise ReplyFailed(broken("sent a reply with no finish reason"))


class GeminiWriter(ReplyWriter):
    """Clients drop thoughts from their history, but keep the signature of a call.

    So reasoning travels, with its text, in the signature of the next call, or else in that of the reply's last part.
    """

    has_images = True

    def __init__(self, context: ReplyContext) -> None:
        super().__init__(context)
        self._shows_thoughts = bool(fields.inner(config_of(context.body), "thinkingConfig").get("includeThoughts"))
        self._parts: list[Json] = []
        self._reasoning: list[SignedReasoning] = []  # that no part carries yet
        self._has_broken_call = False

    def on_begin(self) -> None:
        """The format has no opening event."""

    def on_open(self, block: Block) -> tuple[bytes, bytes]:
        is_thought = block.kind is BlockKind.REASONING and self._shows_thoughts
        if not (is_thought or block.kind is BlockKind.TEXT):
            return b"", b""
        event = sse.encode(dumps(self._reply([{"text": None} | ({"thought": True} if is_thought else {})])))
        head, _, tail = event.partition(b"null")
        return head, tail

    def on_close(self, block: Block) -> None:
        text = block.text()
        if block.kind is BlockKind.TEXT:
            self._parts.append({"text": text})
        elif block.kind is BlockKind.REASONING:
            self._reasoning.append((self.signature_of(block), text))
            if text and self._shows_thoughts:
                self._parts.append({"text": text, "thought": True})
        elif block.kind is BlockKind.IMAGE:
            mime, data = split_data_url(block.url)
            self._send({"inlineData": {"mimeType": mime, "data": data}})
        elif (arguments := _object(text)) is None:
            self._has_broken_call = True
        else:
            call = {"functionCall": {"id": block.id, "name": block.tool.name, "args": arguments}}
            self._send(call | ({"thoughtSignature": signatures.pack(self._reasoning)} if self._reasoning else {}))
            self._reasoning = []

    def _send(self, part: Json) -> None:
        self._parts.append(part)
        self.out.append(sse.encode(self.written(self._reply([part]))))

    def on_end(self) -> None:
        """SDKs leave a reply out of their history if one of its events has no part, so the last has an empty one.

        It always has a token, by which it is found and removed if the conversation moves to Gemini.
        """
        if self._has_broken_call and self.stop is not StopReason.LENGTH:
            raise ReplyFailed(gave_up("sent tool arguments that are not a JSON object"))
        self._reasoning = [(signature, text) for signature, text in self._reasoning if signature.data]
        last = {"text": "", "thoughtSignature": signatures.pack(self._reasoning)}
        self.out.append(sse.encode(dumps(self._reply([last], final=True))))

    def whole(self) -> Json:
        parts = self._parts or [{"text": ""}]
        if (self._reasoning or not self._parts) and "thoughtSignature" not in parts[-1]:
            parts[-1]["thoughtSignature"] = signatures.pack(self._reasoning)
        return self._reply(parts, final=True)

    def _reply(self, parts: list[Json], *, final: bool = False) -> Json:
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
        reply = {"candidates": [candidate], "modelVersion": self.context.model, "responseId": self.context.id}
        if final:
            candidate["finishReason"] = _REASONS.get(self.stop, "STOP")
            return reply | {"usageMetadata": self._usage()}
        return reply

    def _usage(self) -> Json:
        usage = self.usage_or_estimate()
        thoughts = min(usage.reasoning_tokens, usage.output_tokens)
        return present(
            promptTokenCount=usage.input_tokens,
            candidatesTokenCount=usage.output_tokens - thoughts,
            totalTokenCount=usage.input_tokens + usage.output_tokens,
            cachedContentTokenCount=usage.cached_tokens or None,
            thoughtsTokenCount=thoughts or None,
        )


def _object(text: str) -> Json | None:
    try:
        value = loads(text)
    except ValueError:
        return None
    return value if type(value) is dict else None
