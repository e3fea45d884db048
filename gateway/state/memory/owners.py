"""Which account issued each stored response, conversation or signature."""

import time
from collections import OrderedDict
from collections.abc import Sequence

MAX_IDS = 50_000  # over all tenants; the least recently used goes first
_MAX_ID_LENGTH = 512


class MemoryOwners:
    def __init__(self) -> None:
        self._owners: OrderedDict[tuple[str, str], tuple[str, float, float]] = OrderedDict()  # owner, ttl, expiry

    def put(self, tenant: str, ids: Sequence[str], owner: str, ttl: float) -> None:
        for name in ids:
            if len(name) <= _MAX_ID_LENGTH:
                _, longest, _ = self._owners.pop((tenant, name), ("", ttl, 0))
                self._owners[tenant, name] = owner, max(ttl, longest), time.time() + max(ttl, longest)
        while len(self._owners) > MAX_IDS:
            self._owners.popitem(last=False)

    def get(self, tenant: str, name: str) -> str | None:
        owner, ttl, expiry = self._owners.get((tenant, name), ("", 0, 0))
        if expiry <= time.time():
            return None
        self.put(tenant, (name,), owner, ttl)
        return owner
