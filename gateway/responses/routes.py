"""The routes that read and delete kept responses, and manage kept conversations."""

import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import parse_qsl

import orjson

from gateway.catalog.snapshot import Caller
from gateway.errors import GatewayError, bad_request
from gateway.responses.interceptor import appending, unavailable
from gateway.responses.store import History, Kept, ResponseStore, output_of
from gateway.state.contract import Unavailable
from providers.client_request import ClientRequest
from providers.formats.common.ir import InvalidRequest, Json
from providers.formats.common.reasoning_tokens import MARK
from providers.formats.responses import items

MAX_NEW_ITEMS, MAX_METADATA = 100, 16
_MAX_METADATA_KEY, _MAX_METADATA_VALUE = 64, 512


class StoredStateRoutes:
    def __init__(self, store: ResponseStore) -> None:
        self._store = store

    async def answer(
        self, caller: Caller, call: ClientRequest, all_upstreams_store: Callable[[], bool]
    ) -> bytes | None:
        """None if it is for an upstream to answer."""
        if not caller.tenant.spec.store_responses:
            return None
        tenant, (kind, id, *rest) = caller.tenant.id, [*call.route.split("/"), "", "", ""][:4]
        is_ours = MARK in id if id else not all_upstreams_store()
        try:
            if not id:
                return orjson.dumps(await self._create(tenant, call)) if is_ours and call.method == "POST" else None
            kept = await self._store.load(tenant, id)
            if not kept or kept.is_response == (kind == "conversations"):
                if is_ours:
                    raise _not_found("No response or conversation with this id is stored. It may have expired.")
                return None
            if kept.is_response:
                answer = await self._response(tenant, call, kept, rest[0])
            elif rest[0]:
                answer = await self._items(tenant, call, kept, rest[1])
            else:
                answer = await self._conversation(tenant, call, kept)
            return await self._store.written(tenant, answer, kept.stored_bytes + len(call.raw)) if answer else None
        except InvalidRequest as invalid:
            raise bad_request(invalid.message, invalid.field) from None
        except Unavailable:
            if is_ours:
                raise unavailable() from None
            return None

    async def _response(self, tenant: str, call: ClientRequest, kept: Kept, action: str) -> Json | None:
        match call.method, action:
            case "GET", "" if not call.streamed:
                return kept.document | {"output": output_of(kept)}
            case ("GET", "") | ("POST", "cancel"):
                raise bad_request("Only a background response can be streamed again or cancelled.")
            case "GET", "input_items":
                return await self._store.page(tenant, kept, dict(parse_qsl(call.query)))
            case "DELETE", "":
                await self._store.delete(tenant, kept)
                if MARK not in kept.document["id"]:
                    return None  # the upstream that named it has a copy
                return {"id": kept.document["id"], "object": "response", "deleted": True}
        raise _wrong_method(call)

    async def _create(self, tenant: str, call: ClientRequest) -> Json:
        id, now = f"conv_{MARK}{secrets.token_hex(12)}", int(time.time())
        document = {"id": id, "object": "conversation", "created_at": now, "metadata": _metadata(call.body)}
        if not await self._store.create_conversation(tenant, document, *await self._new_items(tenant, call)):
            raise _no_room()
        return document

    async def _conversation(self, tenant: str, call: ClientRequest, kept: Kept) -> Json:
        if call.method == "DELETE":
            await self._store.delete(tenant, kept)
            return {"id": kept.document["id"], "object": "conversation.deleted", "deleted": True}
        if call.method == "POST":
            document = kept.document | {"metadata": _metadata(call.body)}
            kept = await self._change(tenant, kept, lambda latest: replace(latest, document=document))
        return kept.document

    async def _items(self, tenant: str, call: ClientRequest, kept: Kept, id: str) -> Json:
        def without_item(latest: Kept) -> Kept:
            return replace(latest, history=History([one for one in latest.history.items if one.get("id") != id]))

        item = next((one for one in kept.history.items if one.get("id") == id), None)
        if id and not item:
            raise _not_found("The conversation has no item with this id.")
        match call.method, item:
            case "GET", None:
                return await self._store.page(tenant, kept, dict(parse_qsl(call.query)))
            case "POST", None:
                added, size = await self._new_items(tenant, call)
                await self._change(tenant, kept, appending(added), size)
                return items.listing(added)
            case "GET", dict():
                return items.for_listing(item)
            case "DELETE", dict():
                return (await self._change(tenant, kept, without_item)).document
        raise _wrong_method(call)

    async def _new_items(self, tenant: str, call: ClientRequest) -> tuple[list[Json], int]:
        """With about how many bytes they have."""
        if len(given := items.of_input(call.body, "items")) > MAX_NEW_ITEMS:
            raise bad_request(f"At most {MAX_NEW_ITEMS} items can be added at once.", "items")
        references = list(map(items.reference, given))
        found, referred_size = await self._store.find_items(tenant, references)
        if any(id and id not in found for id in references):
            raise _not_found("'items' refers to an item that is not stored. Send the item itself.")
        resolved = [found[id] if id else item for id, item in zip(references, given, strict=True)]
        return [items.with_id(item, secrets.token_hex(12)) for item in resolved], len(call.raw) + referred_size

    async def _change(self, tenant: str, kept: Kept, change: Callable[[Kept], Kept], size: int = 0) -> Kept:
        if not (changed := await self._store.change_conversation(tenant, kept, change, size)):
            raise _no_room()
        return changed


def _metadata(body: Json) -> Json:
    given = body.get("metadata") or {}
    if type(given) is not dict or len(given) > MAX_METADATA:
        raise bad_request(f"'metadata' must be an object with at most {MAX_METADATA} fields.", "metadata")
    for name, value in given.items():
        if len(name) > _MAX_METADATA_KEY or type(value) is not str or len(value) > _MAX_METADATA_VALUE:
            message = (
                f"'metadata' takes strings of up to {_MAX_METADATA_VALUE} characters, named in {_MAX_METADATA_KEY}."
            )
            raise bad_request(message, "metadata")
    return given


def _not_found(message: str) -> GatewayError:
    return GatewayError("not_found", message)


def _wrong_method(call: ClientRequest) -> GatewayError:
    return GatewayError("method_not_allowed", f"This route does not take {call.method}.")


def _no_room() -> GatewayError:
    message = "The conversation could not be written: it is over this tenant's storage limit, or is changing too fast."
    return GatewayError("conflict", message)
