"""The endpoints' own lists of models, which give patterns their meaning."""

import asyncio
import logging
import math
import time
from collections.abc import Iterable
from typing import NamedTuple

from gateway import background
from gateway.catalog.live import LiveCatalog
from gateway.catalog.snapshot import Endpoint, Model, Snapshot
from gateway.endpoints.facts import Facts
from gateway.transport import CONNECT_TIMEOUT, Progress, Transport, UpstreamError, sign_in_failure
from providers.credentials import CredentialError
from providers.failures import Failure, FailureKind, broken
from providers.upstreams.registry import interpret

MAX_LIST_BYTES = 16 << 20
_TIMEOUT = 5.0
_WINDOW_WAIT = 1.0
_MAX_AGE, _RETRY_AGE = 60.0, 3.0

log = logging.getLogger(__name__)


class _Listing(NamedTuple):
    models: frozenset[str]
    windows: dict[str, int]


def needing_lists(models: Iterable[Model]) -> list[Endpoint]:
    endpoints = (r.endpoint for model in models for r in model.routes if r.model is None or model.spec.listed_only)
    return list(dict.fromkeys(endpoints))


def all_needing_lists(snapshot: Snapshot) -> list[Endpoint]:
    return needing_lists({*snapshot.patterns, *snapshot.models.values()})


async def fetch_models(client: Transport, endpoint: Endpoint, account: int = 0) -> frozenset[str] | Failure:
    found = await _fetch(client, endpoint, account)
    return found if isinstance(found, Failure) else found.models


async def _fetch(client: Transport, endpoint: Endpoint, account: int) -> _Listing | Failure:
    progress = Progress()
    adapter, url = endpoint.adapter, endpoint.adapter.models_url()
    headers = adapter.models_headers(endpoint.accounts[account].api_key)
    try:
        async with asyncio.timeout(_TIMEOUT):
            if endpoint.signer:
                headers = await endpoint.signer.sign("GET", url, headers, b"")
            async with await client.send("GET", url, headers, None, _TIMEOUT, progress) as reply:
                body, _ = await reply.read_up_to(MAX_LIST_BYTES)
    except UpstreamError as error:
        return error.failure
    except CredentialError as error:
        return sign_in_failure(error)
    except TimeoutError:
        if progress.connected:
            return Failure(FailureKind.TIMEOUT, "did not answer in time")
        return CONNECT_TIMEOUT
    if reply.status != 200:
        return interpret(adapter, adapter.classify(reply.status, body))
    try:
        return _Listing(frozenset(adapter.read_models(body)), adapter.read_windows(body))
    except ValueError:
        return broken("sent something that is not a list of models")


class ModelLists:
    def __init__(self, catalog: LiveCatalog, client: Transport, facts: dict[str, Facts]) -> None:
        self._catalog, self._client, self._facts = catalog, client, facts
        self._asked: dict[str, tuple[float, asyncio.Task[None], Endpoint]] = {}  # when, the asking, and as what
        self._failing: set[str] = set()
        self._hanging: set[str] = set()

    async def keep_fresh(self) -> None:
        try:
            while True:
                snapshot = self._catalog.snapshot
                for gone in self._asked.keys() - snapshot.endpoints.keys():
                    self._asked.pop(gone)[1].cancel()
                    self._facts.pop(gone, None)
                    self._failing.discard(gone)
                    self._hanging.discard(gone)
                for endpoint in all_needing_lists(snapshot):
                    self._ask_if_older(endpoint, _MAX_AGE)
                await asyncio.sleep(_RETRY_AGE)
        finally:
            for _, task, _ in self._asked.values():
                task.cancel()

    async def refresh(self, endpoints: Iterable[Endpoint], max_age: float | None = None) -> None:
        """Wait for these endpoints to have been asked: at all, or within `max_age` seconds.

        One that timed out last time is asked again, but not waited for.
        """
        pending = []
        for endpoint in endpoints:
            task, facts = self._ask_if_older(endpoint, max_age or _MAX_AGE), self._facts.get(endpoint.id)
            is_needed = max_age or not facts or facts.models is None
            if is_needed and not task.done() and endpoint.id not in self._hanging:
                pending.append(task)
        if pending:
            await asyncio.wait(pending)

    async def learn_windows(self, endpoint: Endpoint) -> None:
        """Keep the windows in an endpoint's facts fresh. Only its first answer is waited for, and briefly."""
        task, facts = self._ask_if_older(endpoint, _MAX_AGE), self._facts.get(endpoint.id)
        if not (facts and facts.models is not None) and endpoint.id not in self._failing:
            await asyncio.wait([task], timeout=_WINDOW_WAIT)

    def _ask_if_older(self, endpoint: Endpoint, max_age: float) -> asyncio.Task[None]:
        at, task, asked_as = self._asked.get(endpoint.id, (-math.inf, None, endpoint))
        if asked_as is not endpoint and asked_as.spec != endpoint.spec:  # it was edited, so may be another server
            at = -math.inf
        max_age = min(max_age, _RETRY_AGE) if endpoint.id in self._failing else max_age
        if task is None or (task.done() and time.monotonic() - at >= max_age):
            task = background.run_once(self._ask(endpoint))
            self._asked[endpoint.id] = time.monotonic(), task, endpoint
        return task

    async def _ask(self, endpoint: Endpoint) -> None:
        began = time.monotonic()
        for account in range(len(endpoint.accounts)):
            listed = await _fetch(self._client, endpoint, account)
            if not isinstance(listed, Failure) or listed.kind is not FailureKind.AUTH:
                break
        self._hanging.discard(endpoint.id)
        if time.monotonic() - began >= _TIMEOUT - 1:
            self._hanging.add(endpoint.id)
        if isinstance(listed, Failure):  # the last list stays
            if endpoint.id not in self._failing:
                log.warning("Asked for its models, %s %s", endpoint.id, listed.reason)
            self._failing.add(endpoint.id)
        else:
            self._failing.discard(endpoint.id)
            facts = self._facts.setdefault(endpoint.id, Facts())
            facts.models, facts.windows = listed
