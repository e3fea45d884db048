"""The intermediate form of a reply: the events that an upstream's `ReplyReader` calls on a client's `ReplyWriter`.

A reply is a sequence of blocks, one open at a time. Events are method calls rather than objects because
there is one for every token. A reply that is not streamed is the same events, folded by `ReplyWriter.whole`.
"""

import enum
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import msgspec

from providers.failures import Failure, broken, classify, gave_up
from providers.formats.common import piecewise
from providers.formats.common.finish_reasons import finish_failure
from providers.formats.common.ir import MARKDOWN_IMAGE, ClientTool, Json
from providers.formats.common.reasoning_tokens import MARK, ReasoningSignature
from providers.usage import BYTES_PER_TOKEN, Usage

MAX_REPLY_CHARS = 32 << 20
MAX_IMAGE_CHARS = 128 << 20  # of all the images of a reply
MAX_BLOCKS = 10_000
_IMAGE_TOKENS = 1290  # what Gemini counts for one, for a reply with no usage
_IMAGE_START = re.compile(r"data:image/[a-z0-9.+-]{1,32};base64,")

# Of a request's settings. A reply may repeat them three times, on the event loop, and twice before any output.
MAX_ECHOED_BYTES = 3 << 19

dumps = msgspec.json.Encoder().encode
loads = msgspec.json.Decoder().decode


class BlockKind(enum.Enum):
    TEXT = enum.auto()
    REASONING = enum.auto()
    CALL = enum.auto()
    IMAGE = enum.auto()


class StopReason(enum.Enum):
    END = enum.auto()
    LENGTH = enum.auto()
    TOOLS = enum.auto()
    SEQUENCE = enum.auto()
    FILTER = enum.auto()


class ReplyFailed(Exception):
    """The reply cannot go on. Raised by readers and writers, and caught by whoever drives them."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


def reported(error: object) -> ReplyFailed:
    return ReplyFailed(classify(200, dumps(error)))


def split_data_url(url: str) -> tuple[str, str]:
    """Its media type and its data."""
    end = url.index(";base64,")
    return url[len("data:") : end], piecewise.after(url, end + len(";base64,"))


def string(value: object) -> str:
    if type(value) is not str:
        raise TypeError
    return value


@dataclass(slots=True)
class Block:
    kind: BlockKind
    pieces: list[str] = field(default_factory=list)
    signature: ReasoningSignature | None = None
    id: str = ""
    url: str = ""  # an image's data URL
    tool: ClientTool = ClientTool("")  # noqa: RUF009 - frozen

    def text(self) -> str:
        """Its whole text; for a freeform tool, the input out of the function that stood in for it."""
        text = "".join(self.pieces)
        if not self.tool.freeform:
            return text
        try:
            value = loads(text)
        except ValueError:
            return text
        return value["input"] if type(value) is dict and type(value.get("input")) is str else text


@dataclass(frozen=True, slots=True)
class ReplyContext:
    """What a reply says that does not come from the upstream."""

    aliases: dict[str, ClientTool]
    stop: list[str]
    body: Json  # the client's, without its history: a long stream must not keep that alive
    source: str  # the upstream's format
    signs_text: bool  # its signatures cover the reasoning's text, which must then go back with them
    model: str
    id: str
    created: int
    input_estimate: int


class ReplyWriter(ABC):
    has_images: ClassVar[bool] = False  # otherwise a generated image is written as text, in Markdown

    def __init__(self, context: ReplyContext) -> None:
        self.context = context
        self.out: list[bytes] = []  # for the client; the driver empties it
        self.state_ids: list[str] = []
        self.started = False
        self.ended = False
        self.usage: Usage | None = None
        self.stop = StopReason.END
        self.stop_sequence: str | None = None
        self.blocks: list[Block] = []
        self._image_count = self._image_chars = 0
        self.size = self._signature_chars = 0
        self._block: Block | None = None
        self._kind: BlockKind | None = None
        self._pieces: list[str] = []
        self._head = self._tail = b""  # what surrounds the text of a delta in the open block

    # Events

    def begin(self) -> None:
        """The model is at work, whether or not it has anything to show."""
        if not self.started:
            self.started = True
            self.on_begin()

    def text(self, text: str) -> None:
        if self._kind is not BlockKind.TEXT:
            self._open(Block(BlockKind.TEXT))
        self.delta(text)

    def reasoning(self, text: str, unsigned: ReasoningSignature | None = None) -> None:
        if self._kind is not BlockKind.REASONING:
            self._open(Block(BlockKind.REASONING, signature=unsigned))
        self.delta(text)

    def signature(self, signature: ReasoningSignature) -> None:
        """End the open reasoning, or make reasoning with no text."""
        if self._kind is not BlockKind.REASONING:
            self._open(Block(BlockKind.REASONING))
        self.blocks[-1].signature = signature
        if signature.data:
            self.state_ids.append(signature.fingerprint())
            self._signature_chars += len(signature.data)
            if self._signature_chars > MAX_REPLY_CHARS:
                raise ReplyFailed(gave_up("sent a reply over the size limit"))
        self.close()

    def image(self, url: str) -> None:
        """A whole generated image, as a data URL."""
        if not _IMAGE_START.match(url):
            raise ReplyFailed(gave_up("sent media that a converted reply cannot hold"))
        self._image_count += 1
        self._image_chars += len(url)
        if self._image_chars > MAX_IMAGE_CHARS:
            raise ReplyFailed(gave_up("sent images over the size limit"))
        if self.has_images:
            self._open(Block(BlockKind.IMAGE, url=url))
        else:  # not through `delta`, which would count it as written text
            self._open(Block(BlockKind.TEXT))
            self._pieces.append(text := piecewise.join("", [MARKDOWN_IMAGE, url, ")"]))
            self.out += self._head, self.written(text), self._tail
        self.close()

    def call(self, id: str | None, name: str) -> None:
        tool = self.context.aliases.get(string(name)) or ClientTool(name)
        self._open(Block(BlockKind.CALL, id=string(id or self.new_call_id()), tool=tool))

    def arguments(self, text: str) -> None:
        if self._kind is not BlockKind.CALL:
            raise ReplyFailed(broken("sent arguments outside a tool call"))
        self.delta(text)

    def close(self) -> None:
        if block := self._block:
            if block.kind is BlockKind.CALL and not block.pieces:
                self.delta("{}")
            self._block = self._kind = None
            self.on_close(block)

    def ping(self) -> None:
        if self.started:
            self.out.append(b": keep-alive\n\n")

    def end(self) -> None:
        self.begin()
        self.close()
        if self.stop in (StopReason.END, StopReason.TOOLS):  # servers differ in which of the two they say
            self.stop = (
                StopReason.TOOLS if any(block.kind is BlockKind.CALL for block in self.blocks) else StopReason.END
            )
        self.on_end()
        self.ended = True

    # For the formats

    def delta(self, text: str) -> None:
        if type(text) is not str:
            raise TypeError
        self.size += len(text)
        if self.size > MAX_REPLY_CHARS:
            raise ReplyFailed(gave_up("sent a reply over the size limit"))
        self._pieces.append(text)
        if self._head:
            self.out.append(self._head + dumps(text) + self._tail)

    def _open(self, block: Block) -> None:
        self.begin()
        self.close()
        if len(self.blocks) >= MAX_BLOCKS:
            raise ReplyFailed(gave_up("sent a reply over the size limit"))
        self.blocks.append(block)
        self._block, self._kind, self._pieces = block, block.kind, block.pieces
        self._head, self._tail = self.on_open(block)

    def written(self, value: Any) -> bytes:
        """As JSON, for what may hold an image or the whole text."""
        return piecewise.dumps(value, dumps, self.size + self._image_chars)

    def new_call_id(self) -> str:
        return f"call_{MARK}{self.context.id[:16]}_{len(self.blocks)}"

    def in_call(self) -> bool:
        return self._kind is BlockKind.CALL

    def output_estimate(self) -> int:
        return -(-self.size // BYTES_PER_TOKEN) + self._image_count * _IMAGE_TOKENS

    def usage_or_estimate(self) -> Usage:
        return self.usage or Usage(self.context.input_estimate, self.output_estimate())

    def signature_of(self, block: Block) -> ReasoningSignature:
        """Unsigned reasoning is marked too, so that it is never shown to an upstream that demands a signature."""
        return block.signature or ReasoningSignature(self.context.source)

    def position(self) -> tuple[str, int]:
        return "", 0

    @abstractmethod
    def on_begin(self) -> None: ...

    @abstractmethod
    def on_open(self, block: Block) -> tuple[bytes, bytes]:
        """Return the bytes before and after the text of each delta, or none to hold the text back."""

    @abstractmethod
    def on_close(self, block: Block) -> None: ...

    @abstractmethod
    def on_end(self) -> None: ...

    @abstractmethod
    def whole(self) -> Json:
        """After `end`: the reply as one document."""


class ReplyReader(ABC):
    """Reads an upstream's JSON. It indexes freely: the driver takes a wrong shape's exception for a failure."""

    ends_at_done: ClassVar[bool] = False  # `[DONE]` ends the reply, even with no finish reason before it

    def __init__(self, writer: ReplyWriter) -> None:
        self.writer = writer
        self.complete = False  # the reply is whole, though usage may still follow

    @abstractmethod
    def event(self, event: Any) -> None: ...

    @abstractmethod
    def whole(self, document: Any) -> None:
        """Read a reply that was not streamed, up to but not including `end`."""

    def check_finish(self, reason: object) -> None:
        """Raise if this finish reason means that the reply failed."""
        if failure := finish_failure(reason, self.writer.started):
            raise ReplyFailed(failure)

    def end(self) -> None:
        self.writer.end()
