"""Chat Completions replies, to and from the intermediate form."""

from dataclasses import dataclass, field
from typing import Any

from providers.failures import broken, gave_up
from providers.formats.chat.relay import choice_failure
from providers.formats.chat.usage import read_usage
from providers.formats.common import reasoning_tokens
from providers.formats.common.finish_reasons import WINDOW_FULL
from providers.formats.common.ir import Json
from providers.formats.common.reasoning_tokens import ReasoningSignature
from providers.formats.common.reply_events import (
    MAX_BLOCKS,
    MAX_REPLY_CHARS,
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
    string,
)

_STOPS = {
    **dict.fromkeys(("length", "model_length", "max_tokens", "repetition", WINDOW_FULL), StopReason.LENGTH),
    **dict.fromkeys(("content_filter", "sensitive", "safety"), StopReason.FILTER),
}
_REASONS = {StopReason.LENGTH: "length", StopReason.FILTER: "content_filter", StopReason.TOOLS: "tool_calls"}
_UNSIGNED = {name: ReasoningSignature("chat", kind=name) for name in ("reasoning_content", "reasoning")}
_CHUNK_END = b'},"finish_reason":null}]}\n\n'


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    extra: Any = None
    pieces: list[str] = field(default_factory=list)

    def is_whole(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        try:
            loads("".join(self.pieces))
        except ValueError:
            return False
        return True


class ChatReader(ReplyReader):
    """Chat may interleave the arguments of its calls, which blocks cannot. One call flows; the others wait."""

    ends_at_done = True

    def __init__(self, writer: ReplyWriter) -> None:
        super().__init__(writer)
        self._calls: dict[object, _Call] = {}
        self._live: _Call | None = None
        self._waiting: list[_Call] = []
        self._late_text: list[str] = []
        self._held = 0

    def event(self, event: Any) -> None:
        if event.get("error"):
            raise reported(event)
        choices = event.get("choices")
        if choices:
            choice = choices[0]
            if delta := choice.get("delta"):
                if len(delta) == 1 and type(text := delta.get("content")) is str and text and not self._live:
                    self.writer.text(text)
                else:
                    self._message(delta)
            if choice.get("finish_reason"):
                self.writer.usage = read_usage(event) or self.writer.usage
                self._finish(choice)
        elif event.get("object") == "error":
            raise reported(event)
        if event.get("usage") or "timings" in event:
            self.writer.usage = read_usage(event) or self.writer.usage

    def whole(self, document: Any) -> None:
        self.writer.usage = read_usage(document)
        choice = document["choices"][0]
        calls = [call | {"index": index} for index, call in enumerate(choice["message"].get("tool_calls") or ())]
        self._message(choice["message"] | {"tool_calls": calls})
        self._finish(choice)

    def _finish(self, choice: Json) -> None:
        if failure := choice_failure(choice, has_output=self.writer.started):
            raise ReplyFailed(failure)
        writer, self.complete = self.writer, True
        writer.begin()
        writer.stop = _STOPS.get(choice.get("finish_reason") or "", writer.stop)
        matched = choice.get("stop_reason") or choice.get("matched_stop")  # vLLM, SGLang
        if type(matched) is str and matched in writer.context.stop:
            writer.stop, writer.stop_sequence = StopReason.SEQUENCE, matched

    def _message(self, message: Json) -> None:
        writer = self.writer
        self._reasoning(message)
        if message.get("refusal"):
            writer.stop = StopReason.FILTER
        content = message.get("content") or message.get("refusal")
        for part in content if type(content) is list else [content]:
            self._content(part)
        for image in message.get("images") or ():  # OpenRouter's field for generated ones
            self._content(image)
        for piece in message.get("tool_calls") or ():
            self._call(piece)

    def _reasoning(self, message: Json) -> None:
        if self._live:
            return
        for name, unsigned in _UNSIGNED.items():
            if text := _plain_text(message.get(name)):
                self.writer.reasoning(text, unsigned)
                return
        if text := _plain_text(message.get("reasoning_details")):
            self.writer.reasoning(text, _UNSIGNED["reasoning_content"])

    def _content(self, part: Any) -> None:
        """Text, or one of the typed parts that Mistral and Databricks send."""
        kind = part.get("type") if type(part) is dict else "text"
        if kind in ("thinking", "reasoning"):
            self._reasoning({"reasoning_content": part.get("thinking") or part.get("summary") or part.get("text")})
        elif kind == "image_url":
            source = part["image_url"]
            self.writer.image(source if type(source) is str else source["url"])
        elif kind == "text" and (text := part["text"] if type(part) is dict else part):
            if self._live:
                self._hold(self._late_text, text)
            else:
                self.writer.text(text)

    def _call(self, piece: Json) -> None:
        function, id = piece.get("function") or {}, piece.get("id")
        call = self._calls.get(index := piece.get("index"))
        # Some servers give every call the same index, or none.
        if call is None or (id and call.id and id != call.id and function.get("name")):
            if len(self._calls) + len(self._waiting) > MAX_BLOCKS:
                raise ReplyFailed(gave_up("sent a reply over the size limit"))
            call = self._calls[index] = _Call()
            self._waiting.append(call)
        call.id = call.id or id or ""
        call.name = call.name or function.get("name") or ""
        call.extra = call.extra or piece.get("extra_content")  # where Gemini's compatible API has its signature
        if arguments := function.get("arguments"):
            text = dumps(arguments).decode() if type(arguments) is dict else arguments
            self._hold(call.pieces, text)
            if call is self._live:
                self.writer.arguments(text)
            elif text.strip() and not any(call is other for other in self._waiting):
                raise ReplyFailed(broken("added to the arguments of a finished tool call"))
        while self._waiting and self._waiting[0].name and (self._live is None or self._live.is_whole()):
            self._start(self._waiting.pop(0))

    def _hold(self, pieces: list[str], text: str) -> None:
        self._held += len(string(text))
        if self._held > MAX_REPLY_CHARS:
            raise ReplyFailed(gave_up("sent a reply over the size limit"))
        pieces.append(text)

    def _start(self, call: _Call) -> None:
        if not call.name:
            raise ReplyFailed(broken("sent a tool call with no name"))
        if call.extra:
            self.writer.signature(ReasoningSignature("chat", dumps(call.extra).decode(), "extra_content"))
        self._live = call
        self.writer.call(call.id, call.name)
        if call.pieces:
            self.writer.arguments("".join(call.pieces))

    def end(self) -> None:
        for call in self._waiting:
            self._start(call)
        if (text := "".join(self._late_text)).strip():
            self.writer.text(text)
        self.writer.end()


def _plain_text(value: Any) -> str:
    """Of a string, an object with `text`, or a list of those."""
    if type(value) is list:
        return "".join(map(_plain_text, value))
    return string((value.get("text") if type(value) is dict else value) or "")


class ChatWriter(ReplyWriter):
    has_images = True

    def __init__(self, context: ReplyContext) -> None:
        super().__init__(context)
        self._identity = {"id": f"chatcmpl-{context.id}", "created": context.created, "model": context.model}
        self._chunk = b"data: " + dumps(self._identity)[:-1] + b',"object":"chat.completion.chunk","choices":['
        self._signed_blocks: list[reasoning_tokens.SignedReasoning] = []  # not yet given to the client
        self._calls = 0

    def _send(self, delta: Json, reason: str | None = None) -> None:
        self.out += self._chunk, self.written({"index": 0, "delta": delta, "finish_reason": reason}), b"]}\n\n"

    def on_begin(self) -> None:
        self._send({"role": "assistant", "content": ""})

    def on_open(self, block: Block) -> tuple[bytes, bytes]:
        if block.kind is BlockKind.IMAGE:
            self._send({"images": self._images()[-1:]})
            return b"", b""
        head = self._chunk + b'{"index":0,"delta":{'
        if block.kind is not BlockKind.CALL:
            return head + (b'"content":' if block.kind is BlockKind.TEXT else b'"reasoning_content":'), _CHUNK_END
        block.id, self._signed_blocks = reasoning_tokens.join_id(block.id, self._signed_blocks), []
        if block.tool.freeform:
            return b"", b""
        self._send({"tool_calls": [{"index": self._calls} | _call(block)]})
        return head + b'"tool_calls":[{"index":%d,"function":{"arguments":' % self._calls, b"}}]" + _CHUNK_END

    def on_close(self, block: Block) -> None:
        if block.kind is BlockKind.CALL:
            if block.tool.freeform:
                self._send({"tool_calls": [{"index": self._calls} | _call(block)]})
            self._calls += 1
        elif block.signature and block.signature.data:
            self._signed_blocks.append((block.signature, block.text() if self.context.signs_text else ""))

    def on_end(self) -> None:
        if details := self._details():
            self._send(details)
        self._send({}, _REASONS.get(self.stop, "stop"))
        options = self.context.body.get("stream_options")
        if type(options) is dict and options.get("include_usage"):
            self.out.append(self._chunk + b'],"usage":%b}\n\n' % dumps(self._usage()))
        self.out.append(b"data: [DONE]\n\n")

    def _images(self) -> list[Json]:
        """In the field that OpenRouter and LiteLLM use, since OpenAI has none."""
        urls = [block.url for block in self.blocks if block.kind is BlockKind.IMAGE]
        return [{"type": "image_url", "image_url": {"url": url}, "index": index} for index, url in enumerate(urls)]

    def _details(self) -> Json:
        """Signatures that no tool call carries, in the field that OpenRouter's clients know to send back."""
        if not self._signed_blocks:
            return {}
        detail = {"index": 0, "type": "reasoning.encrypted", "data": reasoning_tokens.pack(self._signed_blocks)}
        return {"reasoning_details": [detail]}

    def _usage(self) -> Json:
        usage = self.usage_or_estimate()
        counts: Json = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
        }
        if usage.cached_tokens is not None:
            written = {"cache_write_tokens": usage.cache_write_tokens} if usage.cache_write_tokens else {}
            counts["prompt_tokens_details"] = {"cached_tokens": usage.cached_tokens} | written
        if usage.reasoning_tokens:
            counts["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning_tokens}
        return counts

    def whole(self) -> Json:
        text, reasoning = (
            "".join(block.text() for block in self.blocks if block.kind is kind)
            for kind in (BlockKind.TEXT, BlockKind.REASONING)
        )
        calls = [_call(block) for block in self.blocks if block.kind is BlockKind.CALL]
        message: Json = {"role": "assistant", "content": text or (None if calls else ""), "refusal": None}
        extras = {"reasoning_content": reasoning, "tool_calls": calls, "images": self._images()}
        message |= {name: value for name, value in extras.items() if value}
        reason = _REASONS.get(self.stop, "stop")
        choice = {"index": 0, "message": message | self._details(), "logprobs": None, "finish_reason": reason}
        return self._identity | {"object": "chat.completion", "choices": [choice], "usage": self._usage()}


def _call(block: Block) -> Json:
    if block.tool.freeform:
        return {"id": block.id, "type": "custom", "custom": {"name": block.tool.name, "input": block.text()}}
    return {"id": block.id, "type": "function", "function": {"name": block.tool.name, "arguments": block.text()}}
