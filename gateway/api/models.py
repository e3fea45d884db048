"""`/v1/models`: what one caller may ask for."""

import time

import orjson

from gateway.catalog.live import LiveCatalog
from gateway.catalog.snapshot import Caller, Model, Snapshot
from gateway.endpoints.model_lists import all_needing_lists
from gateway.engine.fair_share import Share
from gateway.engine.services import Services
from gateway.scheduling.eligibility import not_found
from providers.formats.common.surface import Surface


class ModelList:
    def __init__(self, catalog: LiveCatalog, services: Services) -> None:
        self._catalog, self._services = catalog, services
        self._created = int(time.time())

    async def describe(self, caller: Caller, name: str, surface: Surface, share: Share) -> bytes:
        """One model, or with no name all of them."""
        snapshot = self._catalog.snapshot
        await self._services.model_lists.refresh(await share.run(all_needing_lists, snapshot))
        return await share.run(self._describe, snapshot, caller, name, surface)

    def _describe(self, snapshot: Snapshot, caller: Caller, name: str, surface: Surface) -> bytes:
        if not name:
            names = [one for one in self._names(snapshot) if self._is_usable(snapshot, caller, one)]
            return orjson.dumps(surface.model_list(names, self._created))
        if not (name.isprintable() and self._is_usable(snapshot, caller, name)):
            raise not_found(name[:256] if name.isprintable() else "")
        return orjson.dumps(surface.model_entry(name, self._created))

    def _names(self, snapshot: Snapshot) -> dict[str, None]:
        sources = {(r.endpoint, r.rewrite) for model in snapshot.patterns for r in model.routes if not r.model}
        listed = {
            rewrite.undo(name) if rewrite else name
            for endpoint, rewrite in sources
            for name in (*self._list_of(endpoint.id), *endpoint.spec.model_map)
        }
        return dict.fromkeys([*snapshot.models, *sorted(filter(None, listed))])

    def _list_of(self, endpoint: str) -> frozenset[str]:
        facts = self._services.facts.get(endpoint)
        return (facts and facts.models) or frozenset()

    def _is_usable(self, snapshot: Snapshot, caller: Caller, name: str) -> bool:
        model = snapshot.model(name)
        return bool(model and caller.may_use(model, name) and self._has_route(snapshot, caller, model, name))

    def _has_route(self, snapshot: Snapshot, caller: Caller, model: Model, name: str) -> bool:
        for route in model.routes:
            endpoint, adapter = route.endpoint, route.endpoint.adapter
            listed, upstream_name = self._list_of(endpoint.id), route.upstream_model(name)
            is_named = (
                route.model or route.target_model(name) in endpoint.spec.model_map
            ) and not model.spec.listed_only
            if (
                endpoint.provider.name in caller.tenant.providers
                and (is_named or adapter.lists(listed, upstream_name) or adapter.takes_unlisted(listed, upstream_name))
                and (not caller.budgeted or snapshot.price(route, name))
            ):
                return True
        return False
