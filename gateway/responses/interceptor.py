"""`store`, `previous_response_id`, `item_reference` and `conversation`, on upstreams that store nothing.

The upstream gets the whole history, as if the client had kept it. So the request has the same affinity keys and the
same bytes as a stateless one, and it can fail over.
"""

import contextlib
import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import orjson

from gateway.engine.context import Ending, ProxiedRequest
from gateway.engine.pipeline import Proceed
from gateway.engine.sinks import EditingSink
from gateway.errors import GatewayError, bad_request
from gateway.responses.store import ITEM_BYTES, History, Kept, ResponseStore
from gateway.state.contract import Unavailable
from gateway.transport import ReplySink
from providers.formats.common import piecewise
from providers.formats.common.ir import InvalidRequest, Json
from providers.formats.common.reasoning_tokens import MARK
from providers.formats.responses import items
from providers.formats.responses.surface import RESPONSES

_FEW_ITEMS = 5000  # a history of more counts as a dense body does
_SEND_HISTORY = "Send the whole history in 'input' instead."


class StoredResponses:
    def __init__(self, store: ResponseStore) -> None:
        self._store = store
        self.results: Counter[str] = Counter(dict.fromkeys(("stored", "full", "unavailable", "not_found"), 0))

    def applies_to(self, request: ProxiedRequest) -> bool:
        call = request.call
        if call.surface.format is not RESPONSES or call.surface.routed_by != "model":
            return False
        if not request.caller.tenant.spec.store_responses:
            return False
        if all(route.stores for route in request.model.routes):  # only a history that began elsewhere is ours
            return any(MARK in ref.id and not ref.strippable for ref in call.findings().refs)
        return call.outline.get("store") is not False or bool(call.findings().refs)

    async def intercept(self, request: ProxiedRequest, sink: ReplySink, proceed: Proceed) -> Ending:
        if not request.call.is_whole and _needs_items(request.call.outline):
            await request.whole_body()
        body, streamed = request.call.outline, request.call.streamed
        previous_id, conversation_id = body.get("previous_response_id"), items.conversation_id(body)
        if previous_id and conversation_id:
            raise bad_request("'previous_response_id' and 'conversation' cannot be used together.", "conversation")
        kept = await self._load(request, previous_id or conversation_id)
        given = items.of_input(body)
        added, referred_size = await self._resolve(request, given)
        base = kept.history if kept else History([])
        if kept and body.get("background"):
            raise bad_request(
                f"A background response cannot continue this stored history. {_SEND_HISTORY}", "background"
            )
        is_expanded = kept is not None or added is not given
        if is_expanded:
            request = await _with_history(request, kept, added, referred_size)
        # What an upstream holds the beginning of cannot be kept whole here.
        is_whole = bool(kept or not (previous_id or conversation_id)) and not any(map(items.reference, added))
        if request.call.route != RESPONSES.route or not is_whole:
            return await proceed(request, sink)

        stores = body.get("store") is not False
        if stores:
            request.arrival.share.keeps_body = True  # the input stays in memory until it is saved
        fields: Json = {"store": stores}
        if kept:
            fields |= (
                {"previous_response_id": previous_id} if previous_id else {"conversation": {"id": conversation_id}}
            )
        unique = secrets.token_hex(12)

        def edit(data: bytes) -> bytes:
            # An upstream that stores nothing has no need of ids that never repeat.
            needs_ids = stores and not (request.tried and request.tried[-1].route.stores)
            return items.with_fields(data, fields, streamed=streamed, unique=unique if needs_ids else "")

        def read_ending(data: bytes) -> tuple[bytes, Json | None]:
            return (edited := edit(data)), items.finished_response(edited, streamed=streamed)

        share = request.arrival.share
        ending = await proceed(request, EditingSink(sink, edit, share) if streamed else sink)
        data, response = await share.run_on(len(ending.data), read_ending, ending.data)
        if (
            request.tried
            and request.tried[-1].route.stores
            and not is_expanded
            and not (response and MARK in response["id"])
        ):
            return ending
        conversation = kept if conversation_id else None
        size = max(share.size, len(data))
        if response and stores and not await self._save(request, conversation, base, added, response, size):
            data = await share.run_on(len(data), partial(items.with_fields, streamed=streamed), data, {"store": False})
        return Ending(data, ending.content_type)

    async def _load(self, request: ProxiedRequest, id: str | None) -> Kept | None:
        """None if there is no id, or if an upstream may hold it."""
        if not id:
            return None
        is_response = bool(request.call.body.get("previous_response_id"))
        field = "previous_response_id" if is_response else "conversation"
        kept = None
        try:
            kept = await self._store.load(request.caller.tenant.id, id)
        except Unavailable:
            if not _may_be_upstream(request, id):
                raise unavailable() from None
        if kept and kept.is_response == is_response:
            return kept
        if _may_be_upstream(request, id):
            return None
        raise self._not_found("previous_response_not_found" if is_response else "not_found", field)

    async def _resolve(self, request: ProxiedRequest, given: list[Json]) -> tuple[list[Json], int]:
        """`given` with our items in place of references to them, and their bytes; the same list if it has none."""
        references = list(map(items.reference, given))
        if not any(references):
            return given, 0
        found: dict[str, Json] = {}
        size = 0
        try:
            found, size = await self._store.find_items(request.caller.tenant.id, references)
        except Unavailable:
            if not all(_may_be_upstream(request, id) for id in references if id):
                raise unavailable() from None
        for index, id in enumerate(references):
            if id and id not in found and not _may_be_upstream(request, id):
                raise self._not_found("not_found", f"input[{index}]")
        if not found:
            return given, 0
        return [found.get(id, item) if id else item for id, item in zip(references, given, strict=True)], size

    async def _save(
        self,
        request: ProxiedRequest,
        conversation: Kept | None,
        base: History,
        added: list[Json],
        response: Json,
        size: int,
    ) -> bool:
        """A reply that has been paid for is delivered even if it cannot be kept."""
        tenant, result = request.caller.tenant.id, "unavailable"
        with contextlib.suppress(Unavailable):
            if conversation:
                added = [items.with_id(item, secrets.token_hex(12)) for item in added]
            is_saved = await self._store.save_response(tenant, base, added, response, size)
            if conversation and is_saved:
                turn = added + items.of_input(response, "output")
                is_saved = bool(await self._store.change_conversation(tenant, conversation, appending(turn), size))
            result = "stored" if is_saved else "full"
        self.results[result] += 1
        return result == "stored"

    def _not_found(self, code: str, field: str) -> GatewayError:
        self.results["not_found"] += 1
        message = f"'{field}' was not found. It has expired, was deleted, or was never stored. {_SEND_HISTORY}"
        return GatewayError(code, message, param=field)


def _needs_items(outline: Json) -> bool:
    """Whether its input may be stored, or joined to what is."""
    if outline.get("store") is not False or outline.get("previous_response_id") or outline.get("conversation"):
        return True
    return any(map(items.reference, items.of_input(outline)))


def appending(added: list[Json]) -> Callable[[Kept], Kept]:
    return lambda kept: replace(kept, history=History(kept.history.items + added))


def unavailable() -> GatewayError:
    message = f"Redis is not answering, so stored responses cannot be read. Try again later. {_SEND_HISTORY}"
    return GatewayError("not_ready", message, retry_after=1)


def _may_be_upstream(request: ProxiedRequest, id: str) -> bool:
    return MARK not in id and any(route.stores for route in request.model.routes)


async def _with_history(
    request: ProxiedRequest, kept: Kept | None, added: list[Json], referred_size: int
) -> ProxiedRequest:
    dropped = ("previous_response_id", "conversation") if kept else ()
    body = {name: value for name, value in request.call.body.items() if name not in dropped}
    share = request.arrival.share
    earlier, size = kept.history.items if kept else [], share.size + referred_size + (kept.size if kept else 0)
    body["input"] = await share.run_on(size, items.for_replay, earlier + added)
    raw = await share.run_on(size, piecewise.dumps, body, orjson.dumps, size)
    share.hold(len(raw))
    if len(earlier) > _FEW_ITEMS:
        await share.hold_values(ITEM_BYTES * len(earlier), may_wait=False)
    try:
        return await share.run(request.with_body, raw, body)
    except InvalidRequest as invalid:
        raise bad_request(f"With the stored history before it, {invalid.message}", invalid.field) from None
