"""Simulated prefill and decode workers, as scripts for a pool's mock upstreams. They refuse what does not add up."""

import asyncio
import collections
import uuid

from aiohttp import web

from tests.support.scripts import fail

FIELDS = ("kv_transfer_params", "bootstrap_host", "bootstrap_port", "bootstrap_room", "min_tokens")
_OPENING = {"do_remote_decode": True, "do_remote_prefill": False} | dict.fromkeys(
    ("remote_engine_id", "remote_block_ids", "remote_host", "remote_port")
)


class Workers:
    """Sets each upstream's script by the role of its endpoint."""

    def __init__(self, pool):
        self._handovers = {}
        self._rooms = collections.defaultdict(lambda: {"prefill": asyncio.Future(), "decode": asyncio.Future()})
        self._ports = {}
        endpoints = [(one["type"], endpoint) for one in pool.providers for endpoint in one["endpoints"]]
        for upstream, (kind, endpoint) in zip(pool.upstreams, endpoints, strict=True):
            self._ports[upstream] = endpoint.get("bootstrap_port", 8998)
            upstream.always = getattr(self, f"{kind}_{endpoint['role']}") if "role" in endpoint else None

    async def vllm_prefill(self, turn):
        body = turn.seen.body
        limit = body.get("max_completion_tokens") or body.get("max_tokens")
        if body.get("kv_transfer_params") != _OPENING or turn.streamed or limit != 1 or body.get("min_tokens", 0) > 1:
            return await fail(400, "This is no prefill request.")(turn)
        params = {"do_remote_prefill": True, "do_remote_decode": False, "remote_engine_id": uuid.uuid4().hex}
        params |= {"remote_block_ids": [3, 4], "remote_host": "127.0.0.1", "remote_port": 5600}
        self._handovers[params["remote_engine_id"]] = params, turn.seen.headers["x-request-id"], _prompt(turn)
        return web.json_response(turn.document() | {"kv_transfer_params": params})

    async def vllm_decode(self, turn):
        if params := turn.seen.body.get("kv_transfer_params"):
            held = self._handovers.pop(params.get("remote_engine_id"), None)  # the blocks can be read once
            if held != (params, turn.seen.headers["x-request-id"], _prompt(turn)):
                return await fail(400, "No prefill worker holds these blocks.")(turn)
            turn.seen.cached_tokens = turn._prompt_tokens - 1
        return await turn.answer()

    async def sglang_prefill(self, turn):
        if (turn.seen.body.get("bootstrap_host"), turn.seen.body.get("bootstrap_port")) != (
            "127.0.0.1",
            self._ports[turn.upstream],
        ):
            return await fail(400, "That is another worker's bootstrap server.")(turn)
        return await self._meet(turn, "prefill", "decode")

    async def sglang_decode(self, turn):
        turn.seen.cached_tokens = turn._prompt_tokens - 1
        return await self._meet(turn, "decode", "prefill")

    async def _meet(self, turn, role, other):
        """Neither answers until the other has come to the same room."""
        body = turn.seen.body
        number = body.get("bootstrap_room")
        if type(number) is not int or not 0 <= number < 1 << 63 or self._rooms[number][role].done():
            return await fail(400, "A disaggregated request needs a room of its own.")(turn)
        own = body.get("bootstrap_host"), body.get("bootstrap_port"), _prompt(turn)
        self._rooms[number][role].set_result(own)
        if await asyncio.shield(self._rooms[number][other]) != own:
            return await fail(400, "The two legs differ.")(turn)
        return await turn.answer()


def _prompt(turn):
    return turn.seen.body.get("messages") or turn.seen.body.get("prompt")
