"""What a request would take of each engine's KV memory, and what its booking teaches about that memory."""

from collections.abc import Iterable, Mapping, Sequence

from gateway.affinity import conversation_names as names
from gateway.endpoints.kv_memory import KvMemory
from gateway.engine.context import ProxiedRequest
from gateway.scheduling.contracts import Candidate, MemoryStanding
from gateway.state.residency import MAX_CONVERSATIONS, Footprint, Occupancy

_MIN_TOKENS = 1024  # to be counted by an engine whose capacity is not known


def footprints_of(
    memory: KvMemory, request: ProxiedRequest, ranking: Sequence[Candidate]
) -> dict[Candidate, Footprint]:
    """There is none for a hosted service, or for a prompt that is too small to be worth counting."""
    if not (request.model.has_own_servers and request.match is not None and request.keys.chain.hashes):
        return {}
    capacities = {
        one: memory.capacity(one.route.endpoint, request.facts).tokens
        for one in ranking
        if not one.route.endpoint.adapter.hosted
    }
    largest = max(capacities.values(), default=0)
    if request.tokens < (min(filter(None, capacities.values())) / MAX_CONVERSATIONS if largest else _MIN_TOKENS):
        return {}
    chain, shared, match = request.keys.chain, request.shared_tokens, request.match
    name, own = names.name_of(chain, shared), request.tokens - shared
    opening = names.opening_name(chain, shared) if shared else None
    # A hosted service is never crowded, so beside one that cost would only push requests onto it.
    mixed_tiers = {one.tier for one in ranking if one not in capacities}
    # Without a guess, an engine of unknown size would always have room, and would get every request that is held.
    may_hold = (queue := request.model.spec.queue) and queue.max_hold
    footprints = {}
    for candidate, capacity in capacities.items():
        route = candidate.route
        engine, pauses = memory.engines[route.endpoint.id], memory.pauses[route.endpoint.provider.name]
        scale, assumed = engine.scale, capacity or engine.guess(largest)
        is_weighed = largest and candidate.prefix_weight and candidate.tier not in mixed_tiers
        steps = match.steps.get(route.cache)
        position = match.evicted.get(route.cache) or (steps[0].position if steps else 0)
        matched = request.keys.lookup_tokens[position - 1] if position else 0
        footprints[candidate] = Footprint(
            name,
            round(scale * own),
            assumed if may_hold else capacity,
            round(1000 * (pauses.held_window if may_hold else pauses.window)),
            request.routing.memory_weight * own / assumed**2 if is_weighed else 0,
            names.earlier_names(chain, matched) if matched > shared else (),
            round(scale * max(0, candidate.cached_tokens - shared)),
            candidate.prefix_weight / scale,
            (opening, round(scale * shared)) if opening else None,
        )
    return footprints


def could_fit(footprints: Mapping[Candidate, Footprint]) -> bool:
    """Whether waiting could bring room. Only the best tier counts, as a hold never leads to a later one."""
    best_tier = min((candidate.tier for candidate in footprints), default=0)
    return any(footprint.could_fit for candidate, footprint in footprints.items() if candidate.tier == best_tier)


def note_occupancy(request: ProxiedRequest, candidate: Candidate, footprint: Footprint, found: Occupancy) -> None:
    """Put on a candidate what only the booking could know."""
    if evicted := footprint.evicted_tokens(found):  # in the engine's tokens, where the candidate's are estimates
        evicted = (candidate.cached_tokens - request.shared_tokens) * evicted // footprint.cached_tokens
    candidate.memory = MemoryStanding(True, footprint.cost(found), evicted, found.reuse_distance, footprint.capacity)


def learn_pause(memory: KvMemory, request: ProxiedRequest, chosen: Candidate, found: Iterable[Occupancy]) -> None:
    """From the request's first booking. Its own wait in the queue is no part of its pause."""
    idle = min((one.idle_ms / 1000 for one in found if one.reuse_distance >= 0), default=0.0)
    pauses = memory.pauses[chosen.route.endpoint.provider.name]
    pauses.observe(max(0.0, idle - request.queue.seconds), request.tokens - request.shared_tokens)
