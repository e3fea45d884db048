"""The catalog in force."""

from collections.abc import Callable

from gateway.catalog.compiler import compile_catalog
from gateway.catalog.loading import Source
from gateway.catalog.snapshot import Snapshot


class LiveCatalog:
    def __init__(self, source: Source, *, store_read: bool = True) -> None:
        self.snapshot = compile_catalog(source.catalog, source.price_list)
        self.had_tenants = bool(self.snapshot.tenants)  # never turns false: losing the last must not open the gateway
        self.store_read = store_read  # until it is, there may be tenants and keys that this replica knows nothing of
        self.listeners: list[Callable[[], None]] = []

    @property
    def never_had_tenants(self) -> bool:
        return self.store_read and not self.had_tenants

    def replace(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.had_tenants = self.had_tenants or bool(snapshot.tenants)
        for listener in self.listeners:
            listener()
