"""Responses replies, to and from the intermediate form."""

from typing import Any

from providers.failures import gave_up
from providers.formats.common import reasoning_tokens, sse
from providers.formats.common.decoding import data_url
from providers.formats.common.ir import Json
from providers.formats.common.reasoning_tokens import MARK, ReasoningSignature
from providers.formats.common.reply_events import (
    MAX_BLOCKS,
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
from providers.formats.common.tool_history import is_object
from providers.formats.responses import resource
from providers.formats.responses.relay import failure_in, has_failed
from providers.formats.responses.usage import read_usage

_INCOMPLETE = {StopReason.LENGTH: "max_output_tokens", StopReason.FILTER: "content_filter"}
_RAW_REASONING = ReasoningSignature("responses", kind="content")
_ID_PREFIXES = {BlockKind.TEXT: "msg", BlockKind.REASONING: "rs", BlockKind.CALL: "fc", BlockKind.IMAGE: "ig"}


class ResponsesReader(ReplyReader):
    def __init__(self, writer: ReplyWriter) -> None:
        super().__init__(writer)
        # The id of the item being written. Some servers open the next before they finish the last.
        self._item: object = None
        self._written: set[object] = set()
        self._filled = False
        self._late: list[Json] = []

    def event(self, event: Any) -> None:
        writer, kind = self.writer, event.get("type")
        if kind == "response.output_text.delta":
            if text := event["delta"]:
                self._filled = True
                writer.text(text)
        elif kind == "response.function_call_arguments.delta":
            if (text := event["delta"]) and event.get("item_id", self._item) == self._item:
                self._filled = True
                writer.arguments(text)
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            if text := event["delta"]:
                self._filled = True
                writer.reasoning(text, _RAW_REASONING if kind == "response.reasoning_text.delta" else None)
        elif kind == "response.reasoning_summary_part.added":
            if event.get("summary_index"):
                writer.reasoning("\n\n")
        elif kind == "response.refusal.delta":
            self._filled, writer.stop = True, StopReason.FILTER
            writer.text(event["delta"])
        elif kind == "response.output_item.added":
            self._added(event["item"])
        elif kind == "response.output_item.done":
            self._done(event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._ending(event["response"], failed=kind == "response.failed")
            if not writer.blocks:
                self.whole({"output": []} | event["response"])
            self.end()
        elif kind == "error" or event.get("error"):
            raise reported(event)

    def whole(self, document: Any) -> None:
        self._ending(document, failed=False)
        for item in document["output"]:
            self._written.clear()
            self._done(item)

    def _added(self, item: Json) -> None:
        writer = self.writer
        if item["type"] == "function_call" and writer.in_call():
            return  # interleaved with the open call: it is written whole when it is done
        if self._filled:
            self._written.add(self._item)
        self._item, self._filled = _key(item), False
        if item["type"] == "function_call":
            writer.call(item["call_id"], item["name"])
        elif item["type"] == "reasoning":
            writer.begin()

    def _done(self, item: Json) -> None:
        writer, key = self.writer, _key(item)
        if key in self._written:
            return
        if key != self._item and writer.in_call():
            if len(self._late) >= MAX_BLOCKS:
                raise ReplyFailed(gave_up("sent a reply over the size limit"))
            self._late.append(item)
            return
        match item["type"]:
            case "function_call":
                if not writer.in_call():
                    writer.call(item["call_id"], item["name"])
                    self._filled = False
                if item.get("arguments") and not self._filled:
                    writer.arguments(item["arguments"])
            case "message" if not self._filled:
                for part in item["content"]:
                    if part.get("refusal"):
                        writer.stop = StopReason.FILTER
                    if text := part.get("text") or part.get("refusal"):
                        writer.text(text)
            case "image_generation_call" if item.get("result"):
                writer.image(data_url(f"image/{item.get('output_format') or 'png'}", string(item["result"])))
            case "reasoning":
                texts = item.get("content") or item.get("summary") or ()
                if not self._filled and (text := "\n\n".join(part["text"] for part in texts)):
                    writer.reasoning(text)
                if (data := string(item.get("encrypted_content") or "")) or item.get("content"):
                    writer.signature(
                        ReasoningSignature(
                            "responses", data, "content" if item.get("content") else "", string(key or "")
                        )
                    )
        writer.close()
        self._item, self._filled = None, False
        self._flush()

    def _flush(self) -> None:
        late, self._late = self._late, []
        for item in late:
            self._done(item)

    def end(self) -> None:
        self.writer.close()
        self._filled = False
        self._flush()
        self.writer.end()

    def _ending(self, response: Json, *, failed: bool) -> None:
        self.writer.usage = read_usage(response) or self.writer.usage
        if failed or has_failed(response):
            raise ReplyFailed(failure_in(response))
        if response.get("status") == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason")
            self.writer.stop = StopReason.FILTER if reason == "content_filter" else StopReason.LENGTH


def _key(item: Json) -> object:
    return item.get("id") or item.get("call_id")


class ResponsesWriter(ReplyWriter):
    has_images = True

    def __init__(self, context: ReplyContext) -> None:
        super().__init__(context)
        self._id = f"resp_{MARK}{context.id}"
        self._sequence = 0
        self._items: list[Json] = []

    def _send(self, kind: str, **fields: object) -> None:
        name = f"response.{kind}"
        data = self.written({"type": name, **fields, "sequence_number": self._sequence})
        self.out.append(sse.encode(data, name.encode()))
        self._sequence += 1

    def delta(self, text: str) -> None:
        self._tail = b',"sequence_number":%d}\n\n' % self._sequence
        ReplyWriter.delta(self, text)
        if self._head:
            self._sequence += 1

    def position(self) -> tuple[str, int]:
        return self._id, self._sequence

    def on_begin(self) -> None:
        response = self._new_response()
        self._send("created", response=response)
        self._send("in_progress", response=response)

    def _place(self, block: Block) -> Json:
        prefix = "ctc" if block.tool.freeform else "tsc" if block.tool.searches_tools else _ID_PREFIXES[block.kind]
        index = len(self._items)
        place: Json = {"item_id": f"{prefix}_{MARK}{self.context.id}_{index}", "output_index": index}
        if block.kind in (BlockKind.TEXT, BlockKind.REASONING):
            place["content_index" if block.kind is BlockKind.TEXT else "summary_index"] = 0
        return place

    def on_open(self, block: Block) -> tuple[bytes, bytes]:
        place = self._place(block)
        self._send("output_item.added", output_index=place["output_index"], item=self._item(block, "in_progress"))
        if block.kind is BlockKind.TEXT:
            self._send("content_part.added", **place, part=_part(block))
            name, place = "response.output_text.delta", place | {"logprobs": []}
        elif block.kind is BlockKind.REASONING:
            self._send("reasoning_summary_part.added", **place, part=_part(block))
            name = "response.reasoning_summary_text.delta"
        elif block.tool.freeform or block.tool.searches_tools or block.kind is BlockKind.IMAGE:
            return b"", b""
        else:
            name = "response.function_call_arguments.delta"
        return b'event: %b\ndata: %b,"delta":' % (name.encode(), dumps({"type": name} | place)[:-1]), b""

    def on_close(self, block: Block) -> None:
        place, text = self._place(block), block.text()
        if block.kind is BlockKind.TEXT:
            self._send("output_text.done", **place, text=text, logprobs=[])
            self._send("content_part.done", **place, part=_part(block))
        elif block.kind is BlockKind.REASONING:
            self._send("reasoning_summary_text.done", **place, text=text)
            self._send("reasoning_summary_part.done", **place, part=_part(block))
        elif block.kind is BlockKind.IMAGE:
            self._send("image_generation_call.completed", **place)
        elif block.tool.freeform:
            self._send("custom_tool_call_input.delta", **place, delta=text)
            self._send("custom_tool_call_input.done", **place, input=text)
        elif not block.tool.searches_tools:
            self._send("function_call_arguments.done", **place, name=block.tool.name, arguments=text)
        item = self._item(block, "incomplete" if self.stop in _INCOMPLETE else "completed")
        self._send("output_item.done", output_index=place["output_index"], item=item)
        self._items.append(item)

    def on_end(self) -> None:
        response = self.whole()
        self._send(response["status"], response=response)

    def _item(self, block: Block, status: str) -> Json:
        item: Json = {"id": self._place(block)["item_id"]}
        parts = [_part(block)] if block.pieces and block.kind is not BlockKind.CALL else []
        if block.kind is BlockKind.TEXT:
            return item | {"type": "message", "status": status, "role": "assistant", "content": parts}
        if block.kind is BlockKind.REASONING:
            signed = (
                {}
                if status == "in_progress"
                else {"encrypted_content": reasoning_tokens.pack([(self.signature_of(block), "")])}
            )
            return item | {"type": "reasoning", "summary": parts} | signed
        if block.kind is BlockKind.IMAGE:
            return item | {"type": "image_generation_call"} | _image(block.url, status)
        tool = block.tool
        if tool.searches_tools:
            arguments = loads(block.text()) if is_object(block.text()) else {}
            call = {"type": "tool_search_call", "execution": "client", "status": status, "call_id": block.id}
            return item | call | {"arguments": arguments}
        kind, name = ("custom_tool_call", "input") if tool.freeform else ("function_call", "arguments")
        item |= {"type": kind, "status": status, "call_id": block.id, "name": tool.name, name: block.text()}
        return item | ({"namespace": tool.namespace} if tool.namespace else {})

    def _new_response(self) -> Json:
        return resource.new_response(self.context.body, self._id, self.context.model, self.context.created)

    def whole(self) -> Json:
        usage = resource.usage_fields(self.usage_or_estimate())
        response = resource.completed(self._new_response(), self._items, usage)
        if reason := _INCOMPLETE.get(self.stop):
            response |= {"status": "incomplete", "completed_at": None, "incomplete_details": {"reason": reason}}
        return response


def _part(block: Block) -> Json:
    if block.kind is BlockKind.TEXT:
        return {"type": "output_text", "text": block.text(), "annotations": [], "logprobs": []}
    return {"type": "summary_text", "text": block.text()}


def _image(url: str, status: str) -> Json:
    if status == "in_progress":
        return {"status": status, "result": None}
    kind, data = split_data_url(url)
    return {"status": "completed", "result": data, "output_format": kind.removeprefix("image/")}
