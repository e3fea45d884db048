"""The catalog in force."""

from collections.abc import Callable

from gateway.catalog.compiler import compile_catalog
from gateway.catalog.loading import Source
from gateway.catalog.snapshot import Snapshot


class LiveCatalog:
    def __init__(self, source: Source) -> None:
        self.snapshot = compile_catalog(source.catalog, source.price_list)
        # Never turns true again: losing the last tenant must not open the gateway.
        self.never_had_tenants = not self.snapshot.tenants
        self.listeners: list[Callable[[], None]] = []

    def replace(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.never_had_tenants = self.never_had_tenants and not snapshot.tenants
        for listener in self.listeners:
            listener()
