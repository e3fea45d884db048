"""Checkpoints, with which a long conversation's next request is read only from where the last one ended.

Nearly all of an agent's request is the last one's messages again, byte for byte. A checkpoint holds what was learnt
of such messages, and none of their text. A request that repeats their bytes is parsed without them, and its checks and
affinity keys go on from the checkpoint. Its other fields, such as the tools and the system prompt, are always read.

The result is the same as that of reading all of it, which is what happens whenever anything does not fit.
"""

import secrets
from collections.abc import Iterator

import msgspec
import orjson
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from gateway.affinity.checkpoint_store import CheckpointStore, Entry
from gateway.affinity.prefix import Chain, numbers
from gateway.affinity.session_keys import HASH_FIELDS
from providers.client_request import ClientRequest
from providers.formats.common import history_bytes, outline
from providers.formats.common.history_bytes import Span
from providers.formats.common.inspect_request import Bookmark, StaleBookmark
from providers.formats.common.ir import Json
from providers.formats.common.surface import Surface
from providers.formats.registry import ENCRYPTING_FORMATS

MIN_BYTES = 32 << 10  # a shorter body is read whole as quickly
MAX_BYTES = 16 << 20  # resuming copies and skips through a body in single calls, which other requests wait for
BLOCK_BYTES = 8 << 10  # a checkpoint is named by its whole blocks, and the next is at least one further on
_MAX_TRIES = 4  # of checkpoints whose blocks match, and whose last bytes may not

# Bytes that match go unchecked, so a caller must not be able to make two that collide, as it could with xxHash. This
# is GMAC, which is as quick. Its tags never leave the process, so one nonce will do.
_gmac, _NONCE = AESGCM(secrets.token_bytes(16)), bytes(12)


class Checkpoint(Struct, array_like=True):
    """What reading a conversation's first messages found."""

    bookmark: Bookmark = msgspec.field(default_factory=Bookmark)
    chain: Chain | None = None
    head: tuple[int, int, int] | None = None  # of that chain, before its messages
    outlines: list[bytes] = []  # the different ones that the messages have
    order: list[int] = []  # which of them each message has
    has_token_mark: bool = False


_pack = msgspec.msgpack.Encoder(enc_hook=bytes).encode
_unpack = msgspec.msgpack.Decoder(Checkpoint, dec_hook=lambda _, packed: numbers(packed)).decode


class Resumption:
    """One request's use of checkpoints: `parse`, and then `read`."""

    def __init__(self, store: CheckpointStore, tenant: str, surface: Surface, raw: bytes, start: int) -> None:
        self._store, self._tenant, self._surface, self._raw = store, tenant, surface, raw
        self._span = Span(surface.prompt_field, start, start)  # the messages of `_checkpoint`
        self._checkpoint = Checkpoint()
        self._resumed_from: int | None = None
        self._names: list[int] = []  # for a checkpoint that ends after each block, from the first

    @classmethod
    def begin(cls, store: CheckpointStore, tenant: str, surface: Surface, raw: bytes) -> "Resumption | None":
        """None if the body is not one that checkpoints could serve."""
        if not MIN_BYTES <= len(raw) <= MAX_BYTES or not surface.inspector or not raw.startswith(b"{"):
            return None
        start = history_bytes.guess_start(raw, surface.prompt_field)
        return cls(store, tenant, surface, raw, start) if start else None

    def parse(self) -> Json | None:
        """The body, with outlines for the messages that a checkpoint has. None if it must be parsed whole."""
        self._names = list(self._block_names())
        for name, entry in self._store.find(self._tenant, self._names[::-1])[:_MAX_TRIES]:
            span = Span(self._span.field, self._span.start, self._span.start + entry.length)
            if self._digest(span) != entry.digest:
                continue
            if (body := history_bytes.parse_around(self._raw, span)) is None:
                return None
            self._store.touch(self._tenant, name)
            self._span, self._checkpoint, self._resumed_from = span, _unpack(entry.packed), name
            outlines = [orjson.loads(one) for one in self._checkpoint.outlines]
            body[span.field][:0] = map(outlines.__getitem__, self._checkpoint.order)
            return body
        return None

    def read(self, call: ClientRequest, seed: int) -> Chain | None:
        """Inspect the request and hash its prompt, leaving a checkpoint on the way. Raises InvalidRequest.

        None if that is left to the caller.
        """
        span = self._span
        is_resumed = self._resumed_from is not None
        if not call.outline.keys().isdisjoint(HASH_FIELDS):
            return None
        if not (is_resumed or history_bytes.is_start(self._raw, span.field, span.start)):
            return None
        try:
            return self._read(call, seed)
        except StaleBookmark:  # the same messages, for another model or after other tools or instructions
            call.parse_whole()
            self._span = Span(span.field, span.start, span.start)
            self._checkpoint, self._resumed_from = Checkpoint(), None
            return self._read(call, seed)

    def _read(self, call: ClientRequest, seed: int) -> Chain:
        assert self._surface.inspector is not None  # or `begin` would have declined
        checkpoint, span = self._checkpoint, self._span
        bookmark, messages = checkpoint.bookmark, call.outline[span.field]
        known = bookmark.count
        has_grown = len(self._raw) - span.end > BLOCK_BYTES
        if has_grown and (goal := self._surface.inspector.settled_count(messages)) > known:
            further = history_bytes.extended(self._raw, call.outline, span, known, goal)
            if further.end - span.end >= BLOCK_BYTES:
                span, bookmark.goal = further, goal

        found = self._surface.inspector(ENCRYPTING_FORMATS, bookmark=bookmark).inspect(call.outline)
        assert found.prompt is not None  # an inspector always makes one
        chain = Chain(seed)
        chain.add_head(found.prompt, weight := call.weight)
        head = (seed, chain.head_hash, chain.size)
        if checkpoint.chain and checkpoint.head != head:
            raise StaleBookmark
        chain = checkpoint.chain or chain

        chain.add_messages(found.prompt.messages[: bookmark.passed], weight)
        if bookmark.count > known:
            checkpoint.chain, checkpoint.head = chain, head
            self._save(span, messages[known : bookmark.count], found.has_ids)
        chain.add_messages(found.prompt.messages[bookmark.passed :], weight)
        call.resume(found.findings(), span, checkpoint.has_token_mark)
        return chain

    def _save(self, span: Span, added: list[Json], has_ids: bool) -> None:
        checkpoint = self._checkpoint
        places = {one: place for place, one in enumerate(checkpoint.outlines)}
        checkpoint.order += [places.setdefault(one, len(places)) for one in map(outline.as_json, added)]
        checkpoint.outlines = list(places)
        if has_ids and not checkpoint.has_token_mark:
            checkpoint.has_token_mark = self._raw.find(self._surface.token_mark, self._span.end, span.end) >= 0
        length = span.end - span.start
        packed = bytes(memoryview(_pack(checkpoint)))  # without the encoder's spare room, which the cap would not count
        entry = Entry(length, self._digest(span), self._resumed_from, packed)
        self._store.add(self._tenant, self._names[length // BLOCK_BYTES - 1], entry)

    def _block_names(self) -> Iterator[int]:
        view, name = memoryview(self._raw), 0
        for end in range(self._span.start + BLOCK_BYTES, len(view), BLOCK_BYTES):
            yield (name := xxh3_64_intdigest(view[end - BLOCK_BYTES : end], name))

    def _digest(self, span: Span) -> bytes:
        """Formats read the same bytes in different ways."""
        tag = _gmac.encrypt(_NONCE, b"", memoryview(self._raw)[span.start : span.end])
        return tag + self._surface.format.name.encode()
