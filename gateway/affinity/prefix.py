"""A running hash over a prompt, marked at message ends and every few kilobytes inside long text."""

from array import array
from functools import partial
from typing import TYPE_CHECKING, Any

import orjson
from msgspec import Struct, field
from xxhash import xxh3_64_intdigest as _hash

from gateway.affinity import prompt_samples
from providers.formats.common import piecewise
from providers.formats.common.prompt import MEDIA_TOKENS, MediaBlock, Prompt, PromptMessage, PromptPart
from providers.usage import BYTES_PER_TOKEN

BLOCK_BYTES = 2048
MESSAGE_TOKENS = 4  # a chat template's framing of one message

_FRAMING_BYTES = MESSAGE_TOKENS * BYTES_PER_TOKEN
_SYSTEM_ROLES = ("system", "developer")

# A long prompt has thousands of these and uses few. Unlike a list, an array comes out of a checkpoint in one copy.
if TYPE_CHECKING:
    Numbers = array[int]
else:
    Numbers = array
numbers = partial(array, "Q")
_dumps_sorted = partial(orjson.dumps, option=orjson.OPT_SORT_KEYS)


class Chain(Struct, array_like=True):
    """The marks of one prompt: at each, the hash of everything so far, and its size in bytes.

    The digest starts afresh after the tools and the system prompt, and a mark is the two combined. So the one pass
    also gives hashes of the messages alone, by which a conversation is recognised after its system prompt changes.
    A method's `body_bytes` changes no hash: it only says whether to write JSON a piece at a time.
    """

    _seed: int
    _digest: int = 0
    size: int = 0
    hashes: Numbers = field(default_factory=numbers)
    sizes: Numbers = field(default_factory=numbers)
    ends: Numbers = field(default_factory=numbers)  # the depths (1 is the first mark) at which a message ends
    head: int = 0  # the depth at which tools and system prompt end
    opening: int = 0  # the hash through the first message after them, which later turns keep
    tools: int = 0  # the hash of the tools
    head_hash: int = 0  # and of them with the system prompt
    messages: Numbers = field(default_factory=numbers)  # at each later message's end, the hash of those messages alone
    preamble: int = 0  # how many of the ends belong to fields other than the request's array of messages
    samples: prompt_samples.Sketch = ()  # of the tools and the system prompt
    _in_system: bool = False

    def __post_init__(self) -> None:
        if not self.hashes:
            self._digest = self._seed

    def add_head(self, prompt: Prompt, body_bytes: int = 0) -> None:
        """What comes before the request's array of messages."""
        self._add_tools(prompt.tools, body_bytes)
        if prompt.system:
            self.add_message(prompt.system, body_bytes)
        self.preamble = len(self.ends)

    def _add_tools(self, tools: list[Any], body_bytes: int) -> None:
        if tools:
            self._text(text := piecewise.dumps(tools, orjson.dumps, body_bytes))
            self._end(b"tools", head=True)
            self.tools = self.head_hash
            if self.size >= prompt_samples.MIN_BYTES and len(text) <= piecewise.LONG:
                self.samples = prompt_samples.of_tools(tools, self.tools, self._seed)

    def add_messages(self, messages: list[PromptMessage], body_bytes: int = 0) -> None:
        """`add_message` for each. Most of a long prompt is plain turns, which are done here without its calls."""
        hashes, sizes = self.hashes, self.sizes
        for message in messages:
            role, content = message.role, message.content
            if (
                type(content) is not str
                or len(content) > piecewise.LONG
                or (not self.opening and role in _SYSTEM_ROLES)
            ):
                self.add_message(message, body_bytes)
                continue
            data, digest, size, head = content.encode(), self._digest, self.size, self.head_hash
            start, length = 0, len(data)
            while (end := start + BLOCK_BYTES) <= length:
                digest, start = _hash(data[start:end], digest), end
                hashes.append(digest ^ head)
                sizes.append(size + end)
            self._digest = digest = _hash(role.encode(), _hash(data[start:], digest) if start < length else digest)
            self.size = size = size + length + _FRAMING_BYTES
            hashes.append(digest ^ head)
            sizes.append(size)
            self.ends.append(len(hashes))
            self.opening = self.opening or hashes[-1]
            self.messages.append(digest)

    def add_message(self, message: PromptMessage, body_bytes: int = 0) -> None:
        is_system, content = message.role in _SYSTEM_ROLES, message.content
        self._in_system = is_system and not self.opening
        self._parts([content] if isinstance(content, str) else content, body_bytes)
        self._in_system = False
        if message.output:
            self._parts(message.output, body_bytes)
        if message.fields:  # SDKs replay a reply in an order of their own
            self._text(piecewise.dumps(message.fields, _dumps_sorted, body_bytes, sort_keys=True))
        self.size += _FRAMING_BYTES
        self._end(message.role.encode(), head=is_system)

    def add_text(self, text: bytes) -> None:
        """A plain prompt. It grows at its end, so only its first block stays the same from turn to turn."""
        start = len(self.hashes)
        self._text(text)
        self._end(b"", head=False)
        self.opening = self.hashes[start]

    def add_given(self, hashes: list[Any], size: int) -> None:
        """A caller's own message hashes, with the messages' size shared out between them."""
        for given in hashes:
            self.size += size // len(hashes)
            self._end(orjson.dumps(given), head=False)

    def _parts(self, parts: list[PromptPart], body_bytes: int) -> None:
        for part in parts:
            if type(part) is str:
                self._text(piecewise.utf8(part))
            elif type(part) is MediaBlock:
                self._digest = _hash(piecewise.dumps(part.block, orjson.dumps, body_bytes), self._digest)
                self.size += MEDIA_TOKENS * BYTES_PER_TOKEN
            else:
                self._text(piecewise.dumps(part, orjson.dumps, body_bytes))

    def _text(self, data: bytes) -> None:
        digest, size, whole = self._digest, self.size, len(data) - len(data) % BLOCK_BYTES
        for start in range(0, whole, BLOCK_BYTES):
            digest = _hash(data[start : start + BLOCK_BYTES], digest)
            self.hashes.append(digest ^ self.head_hash)
            self.sizes.append(size + start + BLOCK_BYTES)
        self._digest = _hash(data[whole:], digest) if whole < len(data) else digest
        self.size = size + len(data)
        if self._in_system and len(data) >= prompt_samples.MIN_BYTES and len(self.samples) < prompt_samples.MAX_SAMPLES:
            self.samples = (*self.samples, *prompt_samples.of_text(data, self._digest, self._seed))[
                : prompt_samples.MAX_SAMPLES
            ]

    def _end(self, role: bytes, *, head: bool) -> None:
        self._digest = _hash(role, self._digest)
        self.hashes.append(mark := self._digest ^ self.head_hash)
        self.sizes.append(self.size)
        self.ends.append(len(self.hashes))
        if head and not self.opening:
            self.head = len(self.hashes)
            # Hashed again, or two equal parts would cancel out.
            self.head_hash, self._digest = _hash(b"head", mark), self._seed
        else:
            self.opening = self.opening or mark
            self.messages.append(self._digest)
