"""Finds the blocks of the requests that this process sent, once they have ended."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from gateway import background
from gateway.affinity import index_depths
from gateway.affinity.keys import AffinityKeys
from gateway.catalog.snapshot import Route
from gateway.endpoints.kv_events import engine_client
from gateway.endpoints.kv_events.blocks import Block, root_digest
from gateway.endpoints.kv_events.engine_cache import EngineCache, Stats
from gateway.endpoints.kv_events.watches import Prefix
from gateway.transport import Transport
from providers.exchange import Exchange, tokenizer_input
from providers.formats.common import large_replies
from providers.usage import Usage

SESSION_HEADER = "x-session-id"
MAX_PROMPTS = 10_000  # that are running, or have yet to be found
MAX_BODY_BYTES = 64 << 20  # of them all
_TOKENIZATIONS = 8  # at a time
_PAUSES = (0.01, 0.1, 0.5, 2.0, 5.0)  # before each look, since a request's events may come after its reply

_Run = Callable[..., Awaitable[Any]]  # `Share.run_on`, for the request's tenant


@dataclass(slots=True)
class _Sent:
    id: str
    cache: EngineCache
    route: Route
    body: bytes  # empty if the engine's events will name the request
    run: _Run


class _Tokens(NamedTuple):
    ids: list[int]
    roots: tuple[int, ...]  # the digests that they may follow


class _Found(NamedTuple):
    rank: int
    last: Block
    end: int  # tokens, through that block
    prompt_tokens: int


class SentPrompts:
    def __init__(self) -> None:
        self.stats = Stats()
        self.caches: dict[str, EngineCache] = {}  # by endpoint
        self.running: dict[str, list[_Sent]] = {}  # by request
        self._count = self._bytes = 0
        self._tokenizing = asyncio.Semaphore(_TOKENIZATIONS)

    def sending(self, request_id: str, route: Route, exchange: Exchange, run: _Run) -> None:
        """`ended` must follow."""
        cache = self.caches.get(route.endpoint.id)
        if not (cache and cache.connected) or request_id in cache.latest:
            return
        body = b"" if cache.echoes_sessions else exchange.body
        if self._count >= MAX_PROMPTS or self._bytes + len(body) > MAX_BODY_BYTES:
            self.stats.prompts[route.endpoint.id, "over_cap"] += 1
            return
        self._count, self._bytes = self._count + 1, self._bytes + len(body)
        exchange.headers[SESSION_HEADER] = request_id
        cache.latest[request_id] = None
        self.running.setdefault(request_id, []).append(_Sent(request_id, cache, route, body, run))

    def ended(
        self, request_id: str, tenant: str, keys: AffinityKeys | None, usage: Usage | None, transport: Transport
    ) -> None:
        """`keys` are those that were recorded in the index, if any were."""
        for sent in self.running.pop(request_id, ()):
            if keys and keys.record and usage:
                prefixes = [Prefix(tenant, sent.route.cache, one) for one in keys.record]
                task = background.run_once(self._watch(sent, prefixes, _recorded_sizes(keys), usage, transport))
                task.add_done_callback(partial(self._release, sent))
            else:
                self._release(sent)

    def _release(self, sent: _Sent, _: object = None) -> None:
        self._count, self._bytes = self._count - 1, self._bytes - len(sent.body)
        del sent.cache.latest[sent.id]

    async def _watch(
        self, sent: _Sent, prefixes: Sequence[Prefix], sizes: Sequence[int], usage: Usage, transport: Transport
    ) -> None:
        result, found = await self._find(sent, usage, transport)
        if found:
            lengths = [size * found.prompt_tokens // max(1, sizes[-1]) for size in sizes]
            placed = list(zip(prefixes, lengths, strict=True))
            sent.cache.watches.add(found.rank, sent.cache.ranks[found.rank], found.last, found.end, placed)
            sent.cache.correct_index()
        self.stats.prompts[sent.route.endpoint.id, result] += 1

    async def _find(self, sent: _Sent, usage: Usage, transport: Transport) -> tuple[str, _Found | None]:
        tokens, may_ask = None, bool(sent.body)
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            if found := _by_session(sent, usage, is_final=pause == _PAUSES[-1]):
                return "by_session", found
            if may_ask and not sent.cache.echoes_sessions:
                tokens, may_ask = await self._tokens_of(sent, transport), False
            if tokens and (found := _by_tokens(sent.cache, tokens)):
                return "by_tokens", found
        return "not_found", None

    async def _tokens_of(self, sent: _Sent, transport: Transport) -> _Tokens | None:
        ids, roots = await sent.run(len(sent.body), _read_prompt, sent.body)
        if isinstance(ids, bytes):
            async with self._tokenizing:
                ids = await engine_client.tokenize(transport, sent.route.endpoint, ids)
        return _Tokens(ids, roots) if ids else None


def _read_prompt(raw: bytes) -> tuple[list[int] | bytes | None, tuple[int, ...]]:
    """Its `tokenizer_input`, and the roots of its tokens."""
    try:
        body = large_replies.loads(raw)
    except (ValueError, RecursionError):
        return None, ()
    model, salt = body.get("model"), body.get("cache_salt")
    # The model's name may be that of an adapter.
    return tokenizer_input(body, len(raw)), (root_digest(model, salt), root_digest(None, salt))


def _recorded_sizes(keys: AffinityKeys) -> list[int]:
    """How many bytes of the prompt each of `keys.record` stands for."""
    chain = keys.chain
    return [chain.sizes[depth - 1] for depth in index_depths.to_record(len(chain.hashes), chain.head, chain.ends)]


def _by_session(sent: _Sent, usage: Usage, *, is_final: bool) -> _Found | None:
    if not (latest := sent.cache.latest[sent.id]) or not (blocks := sent.cache.ranks.get(latest[0])):
        return None
    if not (lineage := list(blocks.lineage(latest[1]))):
        return None
    end = sum(block.size for block in lineage)
    if lineage[-1].parent is not None:  # its opening is not known, so count back from the end of the reply
        end = (usage.input_tokens + usage.output_tokens - 1) // lineage[0].size * lineage[0].size
    is_whole = end + lineage[0].size >= usage.input_tokens
    return _Found(latest[0], lineage[0], end, usage.input_tokens) if is_whole or is_final else None


def _by_tokens(cache: EngineCache, tokens: _Tokens) -> _Found | None:
    """A rank that still holds the prompt goes before one that held it once."""
    found = [
        _Found(rank, *place, len(tokens.ids))
        for root in tokens.roots
        for rank, blocks in cache.ranks.items()
        if (place := blocks.find(tokens.ids, root))
    ]
    return max(found, key=lambda one: one.last.is_held, default=None)
