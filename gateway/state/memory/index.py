"""Which caches hold which prefixes. `lua/index.lua` is the same for Redis."""

import time
from collections import OrderedDict

from gateway.affinity.warmth import Found, Match
from gateway.state.contract import MAX_HOLDERS, Probe, Recording

MAX_ENTRIES = 100_000  # about 50 MB when full


class _Entry:
    __slots__ = ("holders", "matches")

    def __init__(self) -> None:
        self.matches = 0  # lookups whose longest match ended here
        self.holders: dict[int, tuple[float, int]] = {}  # cache: (expiry, whole request? or a tag's tokens)


class MemoryIndex:
    """The least recently written entry goes first: within a tenant, and overall from the idlest tenant."""

    def __init__(self, entries: int, entries_per_tenant: int) -> None:
        self._cap, self._tenant_cap = min(entries, MAX_ENTRIES), entries_per_tenant
        self._tenants: OrderedDict[str, OrderedDict[int, _Entry]] = OrderedDict()
        self._size = 0

    def look_up(self, tenant: str, probe: Probe) -> Match:
        entries, now, match = self._tenants.get(tenant), time.time(), Match()
        if not entries:
            return match
        longest: dict[int, int] = {}
        whole: dict[int, int] = {}
        for position, key in enumerate(probe.hashes, 1):
            entry = entries.get(key)
            if not (entry and (live := [(c, w) for c, (expiry, w) in entry.holders.items() if expiry > now])):
                continue
            if not longest:
                entry.matches += 1
            if not match.shared_position and entry.matches >= probe.shared_after:
                match.shared_position = position
            for cache, is_whole in live:
                longest.setdefault(cache, position)
                if is_whole and not match.shared_position:
                    whole.setdefault(cache, position)
        match.found = [Found(cache, position, whole.get(cache, 0)) for cache, position in longest.items()]
        if entry := entries.get(probe.tag):
            for cache, (expiry, tokens) in entry.holders.items():
                if expiry > now:
                    entry.matches += not whole
                    match.tag_cache, match.tag_tokens = cache, tokens
                    match.tag_shared = entry.matches >= probe.shared_after
        return match

    def record(self, tenant: str, recording: Recording) -> None:
        entries = self._tenants.setdefault(tenant, OrderedDict())
        self._tenants.move_to_end(tenant)
        self._size -= len(entries)
        cache, expiry = recording.cache, time.time() + recording.ttl
        for key in recording.hashes:
            holders = _touch(entries, key).holders
            if recording.instead_of is not None:
                holders.pop(recording.instead_of, None)
            old_expiry, was_whole = holders.pop(cache, (0.0, 0))
            holders[cache] = (max(expiry, old_expiry), was_whole or key == recording.hashes[-1])
            if len(holders) > MAX_HOLDERS:
                del holders[next(iter(holders))]
        if recording.tag:
            entry = _touch(entries, recording.tag)
            entry.holders = {cache: (max(expiry, entry.holders.get(cache, (0.0, 0))[0]), recording.tokens)}
        while len(entries) > self._tenant_cap:
            entries.popitem(last=False)
        self._size += len(entries)
        while self._size > self._cap:
            name, idlest = next(iter(self._tenants.items()))
            if idlest:
                idlest.popitem(last=False)
                self._size -= 1
            else:
                del self._tenants[name]

    def forget(self, tenant: str) -> None:
        self._size -= len(self._tenants.pop(tenant, ()))


def _touch(entries: OrderedDict[int, _Entry], key: int) -> _Entry:
    if (entry := entries.get(key)) is None:
        entry = entries[key] = _Entry()
    else:
        entries.move_to_end(key)
    return entry
