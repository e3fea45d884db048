import asyncio
import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from gateway.catalog.schema import Timeouts
from gateway.engine.attempt.deadlines import Deadlines
from gateway.engine.attempt.reply_reading import StreamFeed, read_whole
from gateway.engine.fair_share import FairShares
from providers.formats.chat.relay import OpaqueRelay
from tests.support.processes import eventually

MIB = 1 << 20
TOKEN = b'data: {"a":"word"}\n\n'


class Upstream:
    def __init__(self, *chunks):
        self.chunks = list(chunks)

    async def read(self):
        return self.chunks.pop(0) if self.chunks else b""

    def pause(self):
        pass


class Watched(OpaqueRelay):
    def __init__(self):
        super().__init__()
        self.blocks, self.may_go_on = [], threading.Event()

    def on_block(self, block):
        self.blocks.append((len(block), threading.current_thread() is threading.main_thread()))
        assert len(block) < MIB or self.may_go_on.wait(30)
        return super().on_block(block)


@pytest.fixture
def shares():
    return FairShares(100, 8 * MIB, Counter())


def deadlines(**timeouts):
    return Deadlines(Timeouts(**timeouts), SimpleNamespace(blocked=False), streamed=True)


async def test_a_tenants_streams_get_only_a_part_of_one_turn_of_the_loop(shares):
    def feed(tenant, **options):
        return StreamFeed(Upstream(), OpaqueRelay(), shares.join(tenant, **options), deadlines())

    feeds = [feed("noisy") for _ in range(80)]
    for one in feeds:
        assert one.now(TOKEN * 50) in (TOKEN * 50, None)
    waiting = [one for one in feeds if one.unfed]
    assert 0 < len(waiting) < len(feeds)
    assert feed("quiet").now(TOKEN) == feed("noisy", is_alone=True).now(TOKEN) == TOKEN
    assert await asyncio.gather(*(one.next() for one in waiting)) == [TOKEN * 50] * len(waiting)
    await eventually(lambda: feeds[0].now(TOKEN))


async def test_a_burst_is_relayed_in_slices_with_nothing_lost(shares):
    relay, burst, output = Watched(), TOKEN * 20_000, b""
    feed = StreamFeed(Upstream(burst), relay, shares.join("noisy"), deadlines())
    while not relay.done:
        output += await feed.next()
    assert output == burst and max(relay.blocks) < (40_000,)


async def test_a_huge_event_is_read_in_a_thread_and_outlasts_a_cancellation(shares):
    relay, start = Watched(), b'data: {"usage":{"prompt_tokens":7,"completion_tokens":3},"a":"' + b"a" * 2 * MIB
    feed = StreamFeed(Upstream(start, b'"}\n\n'), relay, shares.join("noisy"), deadlines())
    assert await feed.next() == b""
    reading = asyncio.create_task(feed.next())
    await eventually(lambda: relay.blocks)
    reading.cancel()
    await asyncio.wait([reading])
    assert feed.is_busy
    relay.may_go_on.set()
    assert await feed.next() == start + b'"}\n\n'
    assert relay.blocks == [(len(start) + 4, False)] and relay.usage.output_tokens == 3 and not feed.is_busy


async def test_large_replies_past_a_tenants_allowance_wait_for_its_oldest(shares):
    def read(share, upstream):
        return asyncio.create_task(read_whole(upstream, 99 * MIB, share, deadlines()))

    oldest, later = shares.join("noisy"), Upstream(*[b"a" * MIB] * 6)
    assert len(await read(oldest, Upstream(*[b"a" * MIB] * 6))) == 6 * MIB
    waiting = read(shares.join("noisy"), later)
    await eventually(lambda: len(later.chunks) == 4)
    assert len(await read(shares.join("noisy"), Upstream(b"a" * MIB))) == MIB
    assert len(await read(shares.join("quiet"), Upstream(*[b"a" * MIB] * 6))) == 6 * MIB
    assert len(later.chunks) == 4
    oldest.close()
    assert len(await waiting) == 6 * MIB


async def test_a_wait_for_the_tenants_share_is_not_the_upstreams_timeout():
    limits, has_waited = deadlines(first_output=0.01), False
    with pytest.raises(TimeoutError), limits:
        with limits.paused():
            await asyncio.sleep(0.05)
        has_waited = True
        await asyncio.Event().wait()
    assert has_waited and limits.expired == "first_output"
