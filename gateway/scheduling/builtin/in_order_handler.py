"""The first profile that leaves any endpoint."""

from collections.abc import Sequence

from gateway.scheduling.contracts import Handler, Request, Results


class InOrder(Handler):
    def next_profiles(self, request: Request, waiting: Sequence[str], results: Results) -> Sequence[str]:
        return () if any(results.values()) else waiting[:1]

    def primary(self, request: Request, results: Results) -> str | None:
        return next((name for name, ranking in results.items() if ranking), None)
