"""A request's affinity keys."""

from array import array
from typing import Any

import orjson
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from gateway.affinity import index_depths
from gateway.affinity.checkpoints import Resumption
from gateway.affinity.prefix import Chain
from gateway.affinity.session_keys import HASH_FIELDS, TagKind, find_tag
from gateway.catalog.values import parse_duration
from gateway.errors import bad_request
from providers.client_request import ClientRequest
from providers.formats.common import piecewise
from providers.formats.common.ir import InvalidRequest
from providers.formats.common.prompt import MEDIA_TOKENS, Prompt, estimate_tokens, is_token_ids
from providers.usage import BYTES_PER_TOKEN

MAX_CACHE_TTL = 24 * 3600.0
_CACHE_FIELDS = ("cache_control", "prompt_cache_options", "prompt_cache_retention")


class AffinityKeys(Struct):
    tokens: int  # an estimate of the prompt's length
    tag: int  # the hash of an explicit key, a session id or a hint; 0 if there is none
    tag_kind: TagKind | None
    lookup: list[int]  # prefix hashes, the longest first
    lookup_tokens: list[int]  # how much of the prompt each stands for
    record: list[int]  # prefix hashes, the shortest first; the last is the whole prompt
    identity: int  # the same on every turn of a conversation; 0 if the request has nothing to go by
    cache_ttl: float  # the lifetime that the request asks of the upstream's cache, or 0
    chain: Chain


def derive(call: ClientRequest, tenant_seed: int, model: str, resumption: Resumption | None = None) -> AffinityKeys:
    """This also inspects the request, and refuses one that is malformed."""
    body = call.outline
    scope = xxh3_64_intdigest(model.encode(), tenant_seed)
    seed = xxh3_64_intdigest(call.format.encode(), scope)
    try:
        chain = (resumption and resumption.read(call, seed)) or _chain_of(call, seed)
        tokens = -(-chain.size // BYTES_PER_TOKEN) if chain.hashes else _other_tokens(call)
    except InvalidRequest as invalid:
        raise bad_request(invalid.message, invalid.field) from None
    except (orjson.JSONEncodeError, RecursionError):
        raise bad_request("The body is nested too deeply.") from None
    tag_kind, tag = None, 0
    if found := find_tag(body, call.headers):
        tag_kind = found[0]
        tag = xxh3_64_intdigest("\n".join(found).encode(errors="surrogatepass"), scope)
    markers = [] if body.keys().isdisjoint(_CACHE_FIELDS) else [body.get(name) for name in _CACHE_FIELDS]
    if call.generates:
        markers += call.findings().cache_markers
    hashes, sizes = chain.hashes, chain.sizes
    depths = index_depths.to_look_up(len(hashes), chain.head, chain.ends)
    return AffinityKeys(
        tokens=tokens,
        tag=tag,
        tag_kind=tag_kind,
        lookup=[hashes[depth - 1] for depth in depths],
        lookup_tokens=[sizes[depth - 1] // BYTES_PER_TOKEN for depth in depths],
        record=[hashes[depth - 1] for depth in index_depths.to_record(len(hashes), chain.head, chain.ends)],
        identity=tag if tag and tag_kind != "hint" else chain.opening,
        cache_ttl=_longest_ttl(markers) if markers else 0.0,
        chain=chain,
    )


def _chain_of(call: ClientRequest, seed: int) -> Chain:
    chain, prompt = Chain(seed), call.inspect().prompt
    if not (prompt and call.generates):
        return chain
    chain.add_head(prompt, body_bytes := call.weight)
    if given := _given_hashes(call.body):
        measure = Chain(0)  # limits and budgets still need the real size
        _hash_messages(prompt, measure, body_bytes)
        chain.add_given(given, measure.size + len(given) - 1)
    else:
        _hash_messages(prompt, chain, body_bytes)
    return chain


def _hash_messages(prompt: Prompt, chain: Chain, body_bytes: int) -> None:
    chain.add_messages(prompt.messages, body_bytes)
    for text in prompt.texts:
        chain.add_text(_packed(text) if is_token_ids(text) else piecewise.utf8(str(text)))


def _longest_ttl(markers: list[Any]) -> float:
    longest = 0.0
    for marker in markers:
        ttl = marker.get("ttl") if type(marker) is dict else marker
        if type(ttl) is str:
            longest = max(longest, parse_duration(ttl[:32]) or 0)
    return min(longest, MAX_CACHE_TTL)


def _packed(tokens: list[int]) -> bytes:
    """Four bytes each, which is what the size estimate takes a token to be."""
    try:
        return array("i", tokens).tobytes()
    except OverflowError:
        raise bad_request("'prompt' holds a number that is not a token id.", "prompt") from None


def _given_hashes(body: dict[str, Any]) -> list[Any] | None:
    for name in HASH_FIELDS:
        given = body.get(name)
        if given is not None and (type(given) is not list or any(type(item) not in (str, int) for item in given)):
            raise bad_request(f"'{name}' must be an array of strings.", name)
        if given:
            return list(given)
    return None


def _other_tokens(call: ClientRequest) -> int:
    """For requests with no prompt keys."""
    if not call.generates:
        return 0
    if call.form:
        return MEDIA_TOKENS
    return sum(estimate_tokens(value) for name, value in call.body.items() if name not in ("model", "encoding_format"))
