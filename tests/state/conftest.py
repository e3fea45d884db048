import asyncio
import contextlib
from dataclasses import replace

import pytest

from gateway.state.contract import Options
from gateway.state.memory import MemoryState
from gateway.state.redis import RedisState, address
from gateway.state.redis.embedded import EmbeddedRedis
from gateway.state.redis.link import Link
from tests.support.redis_servers import find_program, fresh_prefix

SHARED = ["redis", "cluster"]


async def _url(kind, request, stack, tmp_path):
    if kind != "embedded":
        return await asyncio.to_thread(request.getfixturevalue, f"{kind}_url")
    server = EmbeddedRedis(find_program(), tmp_path)
    stack.push_async_callback(server.close)
    await server.start()
    return server.url


@pytest.fixture(params=["memory", "embedded", *SHARED])
def kind(request):
    return request.param


@pytest.fixture
async def open_state(kind, request, tmp_path):
    """Each call makes another process's view of the same state. No call may have been served by the fallback."""
    options, states = Options(prefix=fresh_prefix()), []
    async with contextlib.AsyncExitStack() as stack:
        url = None if kind == "memory" else await _url(kind, request, stack, tmp_path)

        async def make(**changes):
            if url is None:
                return MemoryState(replace(options, **changes))
            state = RedisState(Link(address.parse(url), timeout=20), replace(options, **changes))
            await state.start()
            stack.push_async_callback(state.close)
            states.append(state)
            return state

        yield make
        assert all(state.link.up and not state.link.refusals for state in states)


@pytest.fixture
async def state(open_state):
    return await open_state()
