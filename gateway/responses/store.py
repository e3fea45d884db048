"""Responses and conversations, kept as encrypted blobs.

A history is a chain of segments, each holding the items that one turn added. A segment is named by a hash of all the
items up to its end, so a client that sends its whole history again adds only what is new. The hash depends on the
secret key: a name confirms no guess at a prompt, and a new chain never takes up a segment that a retired key encrypted.
A response, each of its output items and a conversation are small blobs that hang from the chain, and keep it alive.
"""

import asyncio
import hashlib
import hmac
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import orjson

from gateway.encryption import CannotDecrypt, Cipher
from gateway.engine.fair_share import FairShares
from gateway.errors import GatewayError
from gateway.state.blobs import MAX_BATCH, MAX_DEPTH, MAX_PUT_BYTES, Blob, Blobs, TooLarge
from providers.formats.common import json_checks, json_parsing, piecewise
from providers.formats.common.ir import InvalidRequest, Json
from providers.formats.responses import items as item_forms

ITEM_BYTES = 256  # of text, that take as long to work on as an item does
_LOOK_BACK = 256  # items from the end of a history, within which the previous turn's end is looked for
_MAX_READS = 2  # of one tenant at once: a tiny request can ask for a history as large as any body
_MAX_RACES = 8  # appends to one conversation that may overtake this one


@dataclass(frozen=True, slots=True)
class History:
    items: list[Json]
    head: str = ""  # the name of the segment that they end with, if they are stored


@dataclass(frozen=True, slots=True)
class Kept:
    """A response, without its output, or a conversation; and all the items up to its end."""

    document: Json
    history: History
    stored_bytes: int

    @property
    def size(self) -> int:
        """In bytes, as a measure of the work that a pass over its items takes."""
        return self.stored_bytes + len(self.history.items) * ITEM_BYTES

    @property
    def is_response(self) -> bool:
        return "output" in self.document  # in place of its items, it has their number


class ResponseStore:
    """Its calls raise Unavailable while Redis is away."""

    def __init__(self, blobs: Blobs, cipher: Cipher, ttl: float, max_history_bytes: int, shares: FairShares) -> None:
        self._blobs, self._cipher, self._ttl, self._max_bytes = blobs, cipher, ttl, max_history_bytes
        self._run = shares.run_for
        self._reading: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_MAX_READS))

    async def load(self, tenant: str, id: str) -> Kept | None:
        async with self._reading[tenant]:
            return await self._load(tenant, id)

    async def _load(self, tenant: str, id: str) -> Kept | None:
        (chain,) = await self._get(tenant, [_name(id)], MAX_DEPTH)
        if not chain:
            return None
        if chain[-1].parent:
            raise _too_long()
        if not (opened := await self._open(tenant, chain)):
            return None
        items = [item for segment in reversed(opened[1:]) for item in segment]
        return Kept(opened[0], History(items, chain[0].parent), sum(len(blob.value) for blob in chain))

    async def find_items(self, tenant: str, references: Iterable[str | None]) -> tuple[dict[str, Json], int]:
        """Those of these output items that are kept, and their bytes, counted once for each reference to them."""
        found: dict[str, Json] = {}
        uses, size = Counter(filter(None, references)), 0
        ids = list(uses)

        def take(segments: list[list[Json]], stored: int) -> int:
            added = 0
            for item in itertools.chain(*segments):
                if type(id := item.get("id")) is str and id in uses:
                    added += 0 if id in found else uses[id] * len(piecewise.dumps(item, orjson.dumps, stored))
                    found[id] = item
            return added

        for start in range(0, len(ids), MAX_BATCH):
            async with self._reading[tenant]:
                chains = await self._get(tenant, [_name(id) for id in ids[start : start + MAX_BATCH]], 2)
                segments = {chain[1].name: chain[1] for chain in chains if len(chain) == 2}
                opened = await self._open(tenant, list(segments.values()))
            stored = sum(len(blob.value) for blob in segments.values())
            size += await self._run(tenant, stored, take, opened or [], stored)
            if size > self._max_bytes:
                raise _too_long()
        return found, size

    async def page(self, tenant: str, kept: Kept, query: dict[str, str]) -> Json:
        """Of a response's input, or of a conversation's items. Raises InvalidRequest."""
        return await self._run(tenant, kept.size, lambda: item_forms.page(_listed(kept), query))

    async def written(self, tenant: str, answer: Json, size: int) -> bytes:
        """An answer made from stored items, of at most about `size` bytes."""
        return await self._run(tenant, size, piecewise.dumps, answer, orjson.dumps, size)

    async def save_response(self, tenant: str, base: History, added: list[Json], response: Json, size: int) -> bool:
        """The request's input was `base` and then `added`, of about `size` bytes. Return whether there was room."""
        output = [item for item in response.get("output") or () if type(item) is dict]
        document = response | {"output": len(output)}
        output_ids = [item["id"] for item in output if type(item.get("id")) is str][: MAX_BATCH // 2]
        for start, rest in (await self._longest_kept(tenant, base, added, size), ("", base.items + added)):
            if not (made := await self._segments(tenant, start, rest, output, size=size)):
                return False
            blobs, head = made
            blobs += (Blob(_name(id), b"", head, self._ttl) for id in output_ids)
            blobs.append(self._leaf(tenant, document, head))
            # What it builds on may have been deleted or evicted while the request ran.
            if (result := await self._blobs.put(tenant, blobs)) != "missing":
                break
        return result == "done"

    async def delete(self, tenant: str, kept: Kept) -> None:
        ids = [kept.document["id"], *(item.get("id") for item in output_of(kept))][:MAX_BATCH]
        await self._blobs.delete(tenant, [_name(id) for id in ids if type(id) is str])

    async def create_conversation(self, tenant: str, document: Json, items: list[Json], size: int) -> bool:
        if not (made := await self._segments(tenant, "", items, size=size)):
            return False
        blobs, head = made
        return await self._blobs.put(tenant, [*blobs, self._leaf(tenant, document, head)]) == "done"

    async def change_conversation(
        self, tenant: str, kept: Kept, change: Callable[[Kept], Kept], size: int = 0
    ) -> Kept | None:
        """Apply `change`, which adds about `size` bytes, to its latest state. `kept` is the best guess at that.

        Returns None if it is gone, or too large.
        """
        latest: Kept | None = kept
        for _ in range(_MAX_RACES):
            if not latest:
                break
            old, new = latest.history, change(latest)
            items = new.history.items
            is_appended = items[: len(old.items)] == old.items
            start, rest = (old.head, items[len(old.items) :]) if is_appended else ("", items)
            if not (made := await self._segments(tenant, start, rest, size=size if is_appended else latest.size)):
                break
            blobs, head = made
            result = await self._blobs.put(tenant, [*blobs, self._leaf(tenant, new.document, head)], old.head)
            if result in ("done", "full"):
                return new if result == "done" else None
            latest = await self.load(tenant, kept.document["id"])
        return None

    async def _longest_kept(self, tenant: str, base: History, added: list[Json], size: int) -> tuple[str, list[Json]]:
        """The segment to go on from, and the items that come after it."""
        items = added if base.head else base.items + added
        if len(items) < 2:
            return base.head, items
        work = max(size, len(items) * ITEM_BYTES)
        names = (await self._run(tenant, work, self._names, tenant, base.head, items, size))[: -_LOOK_BACK - 1 : -1]
        back = await self._blobs.first_present(tenant, names)
        return (base.head, items) if back is None else (names[back], items[len(items) - back :])

    async def _segments(
        self, tenant: str, head: str, *groups: list[Json], size: int = 0
    ) -> tuple[list[Blob], str] | None:
        """`size` is the most bytes that a group may have, if that is known. None if one is too long to be stored."""
        blobs = []
        for items in filter(None, groups):
            work, parent = max(size, len(items) * ITEM_BYTES), head
            data = await self._run(tenant, work, piecewise.dumps, items, orjson.dumps, size)
            if len(data) > MAX_PUT_BYTES:
                return None
            work = len(data) + len(items) * ITEM_BYTES
            head = (await self._run(tenant, work, self._names, tenant, parent, items, len(data)))[-1]
            blobs.append(
                Blob(
                    head, await self._run(tenant, len(data), self._cipher.encrypt, data, _context(tenant, head)), parent
                )
            )
        return blobs, head

    def _names(self, tenant: str, parent: str, items: list[Json], size: int) -> list[str]:
        return _running_names(parent, items, self._cipher.encrypt(b"names", _context(tenant, "names")), size)

    def _leaf(self, tenant: str, document: Json, head: str) -> Blob:
        name = _name(document["id"])
        return Blob(name, self._cipher.encrypt(orjson.dumps(document), _context(tenant, name)), head, self._ttl)

    async def _get(self, tenant: str, names: list[str], depth: int) -> list[list[Blob]]:
        try:
            return await self._blobs.get(tenant, names, depth, self._max_bytes)
        except TooLarge:
            raise _too_long() from None

    async def _open(self, tenant: str, blobs: list[Blob]) -> list[Any] | None:
        """None if any is an item's empty marker, or was encrypted with a key that has been retired."""

        def open_all() -> list[Any]:
            texts = [self._cipher.decrypt(blob.value, _context(tenant, blob.name)) for blob in blobs]
            if size > json_checks.ALWAYS_FITS:  # each turn was within the caps, but their sum need not be
                json_checks.count_values(texts)
            return list(map(json_parsing.loads, texts))

        size = sum(len(blob.value) for blob in blobs)
        try:
            return await self._run(tenant, size, open_all)
        except CannotDecrypt:
            return None
        except InvalidRequest:
            raise _too_long() from None


def output_of(kept: Kept) -> list[Json]:
    items = kept.history.items
    return items[len(items) - kept.document.get("output", 0) :]


def _listed(kept: Kept) -> list[Json]:
    """Its items, each with an id. That is the same for every response that has the item at that place."""
    items = kept.history.items
    if not kept.is_response:
        return [item_forms.with_id(item, str(index)) for index, item in enumerate(items)]
    items = items[: len(items) - kept.document["output"]]
    names = _running_names("", items, b"", kept.stored_bytes)
    return [item_forms.with_id(item, name) for item, name in zip(items, names, strict=True)]


def _running_names(name: str, items: list[Json], key: bytes, size: int) -> list[str]:
    """For each item, the name of a segment that would end with it."""
    names = []
    for item in items:
        text = piecewise.dumps(item, orjson.dumps, size)
        (code := hmac.new(key, name.encode(), "sha256")).update(text)
        names.append(name := code.hexdigest()[:32])
    return names


def _name(id: str) -> str:
    """An id is a client's or an upstream's text, so it is never a name itself."""
    return "@" + hashlib.sha256(id.encode(errors="replace")).hexdigest()[:31]


def _context(tenant: str, name: str) -> str:
    return f"response\n{tenant}\n{name}"


def _too_long() -> GatewayError:
    message = "The stored history is larger than a request may be. Send a shorter history in 'input'."
    return GatewayError("body_too_large", message)
