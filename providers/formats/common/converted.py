"""Drives an upstream's reader and a client's writer over a reply's bytes."""

from collections.abc import Callable

from msgspec.structs import replace

from providers.failures import Failure, broken, classify
from providers.formats.common import large_replies, piecewise, sse
from providers.formats.common.ir import InvalidRequest, Json
from providers.formats.common.relay import EventRelay, Framing, Reply
from providers.formats.common.reply_events import BlockKind, ReplyContext, ReplyFailed, ReplyReader, dumps, loads
from providers.formats.common.surface import Surface

_WRONG_SHAPE = (ValueError, TypeError, LookupError, AttributeError, RecursionError, InvalidRequest)


def _failure(error: Exception) -> Failure:
    return error.failure if isinstance(error, ReplyFailed) else broken("sent something that its format does not allow")


def read_reply(reader: ReplyReader, body: bytes) -> Reply:
    writer = reader.writer
    try:
        if body.startswith((b"data:", b"event:", b":")):  # a server that always streams
            return _folded(reader, body)
        document = large_replies.loads(body, loads)
        first = document[0] if type(document) is list else document
        if first.get("error") or first.get("object") == "error":
            return Reply(body, failure=classify(200, body))
        reader.whole(document)
        reader.end()
        output = piecewise.dumps(writer.whole(), dumps, len(body))
    except (ReplyFailed, *_WRONG_SHAPE) as error:
        return Reply(body, writer.usage, _failure(error))
    return Reply(output, writer.usage, None, writer.output_estimate(), tuple(writer.state_ids))


def _folded(reader: ReplyReader, stream: bytes) -> Reply:
    relay = ConvertedRelay(reader)
    relay.feed(stream)
    relay.finish()
    body = stream if relay.failure else dumps(reader.writer.whole())
    return Reply(body, relay.usage, relay.failure, relay.output_estimate(), tuple(relay.state_ids))


def written_text(surface: Surface, reply: bytes) -> str:
    """What the model wrote in a reply that a client got, whole or streamed, for as far as it can be read."""
    if not (surface.writer and surface.format.reader and reply):
        return ""
    writer = surface.writer(ReplyContext({}, [], {}, surface.format.name, False, "", "", 0, 0))
    read_reply(surface.format.reader(writer), reply)
    return "".join(block.text() for block in writer.blocks if block.kind is BlockKind.TEXT)


def restream(as_stream: Callable[[Json, Json], bytes], request: Json, reply: Reply) -> Reply:
    """A whole reply, in the client's format, for a client that asked for a stream."""
    try:
        return replace(reply, body=as_stream(large_replies.loads(reply.body, loads), request))
    except _WRONG_SHAPE as error:
        return replace(reply, failure=_failure(error))


def rewritten(write: Callable[[Json], Json], reply: Reply) -> Reply:
    try:
        written = write(large_replies.loads(reply.body, loads))
        return replace(reply, body=piecewise.dumps(written, dumps, len(reply.body)))
    except _WRONG_SHAPE as error:
        return replace(reply, failure=_failure(error))


class ConvertedRelay(EventRelay):
    def __init__(self, reader: ReplyReader, framer: Framing | None = None) -> None:
        super().__init__(framer)
        self._reader = reader
        self._writer = reader.writer

    def on_block(self, block: bytes) -> bytes:
        if self.done or self.failure:
            return b""
        read, writer = self._reader.event, self._writer
        try:
            if len(block) > piecewise.PIECE:
                self._read_events(block)
                return self._drain()
            for frame in block[:-2].split(b"\n\n"):
                # Nearly every event is one line of JSON, perhaps after its name, which the JSON repeats.
                head, _, data = frame.partition(b"data: {")
                if data and 10 not in data and (not head or _is_plain_name(head)):
                    read(loads(b"{" + data))
                else:
                    self._read_events(frame)
                if writer.ended:
                    break
        except (ReplyFailed, *_WRONG_SHAPE) as error:
            self.failure = _failure(error)
        return self._drain()

    def _read_events(self, block: bytes) -> None:
        for event in sse.events(block):
            if not self._writer.ended:
                self.on_event(event)

    def on_event(self, event: sse.Event) -> bytes:
        if event.name == b"error":
            raise ReplyFailed(classify(200, event.data))
        if not event.data:
            self._writer.ping()
        elif event.data.strip() != b"[DONE]":
            self._reader.event(large_replies.loads(event.data, loads))
        elif self._reader.complete or self._reader.ends_at_done:
            self._reader.end()
        return b""

    def finish(self) -> bytes:
        output = self.on_block(rest) if (rest := self._framer.rest()) else b""
        if not (self.done or self.failure):
            try:
                if not self._reader.complete:
                    raise ReplyFailed(broken("closed its stream before the end of the reply"))
                self._reader.end()
            except (ReplyFailed, *_WRONG_SHAPE) as error:
                self.failure = _failure(error)
        return output + self._drain()

    def _drain(self) -> bytes:
        writer = self._writer
        self.started, self.done, self.usage = writer.started, writer.ended, writer.usage
        self.finished = self._reader.complete
        if writer.state_ids:
            self.state_ids += writer.state_ids
            writer.state_ids.clear()
        output = writer.out[0] if len(writer.out) == 1 else piecewise.join_bytes(writer.out)
        writer.out.clear()
        return output

    def output_estimate(self) -> int:
        return self._writer.output_estimate()

    def position(self) -> tuple[str, int]:
        return self._writer.position()


def _is_plain_name(head: bytes) -> bool:
    return head[:7] == b"event: " and head.find(10) == len(head) - 1 and head != b"event: error\n"
