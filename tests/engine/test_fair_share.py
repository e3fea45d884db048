import asyncio
import threading
import time
from collections import Counter
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from gateway.engine import work_queue
from gateway.engine.fair_share import FairShares
from gateway.engine.work_queue import LARGE
from gateway.errors import GatewayError

MIB = 1 << 20


@pytest.fixture
def shares():
    return FairShares(100, 256 * MIB, Counter())


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(cpu=0.0, rested=0.0)

    def sleep(seconds):
        clock.rested += seconds

    fake = SimpleNamespace(thread_time=lambda: clock.cpu, monotonic=lambda: 9 + clock.cpu + clock.rested, sleep=sleep)
    monkeypatch.setattr(work_queue, "time", fake)
    return clock


def holding(shares, tenant, size, **options):
    share = shares.join(tenant, **options)
    share.hold(size)
    return share


def spin(seconds):
    ends = time.thread_time() + seconds
    while time.thread_time() < ends:
        pass


def test_a_tenant_leaves_room_for_anothers_largest_body(shares):
    held = [holding(shares, "noisy", 64 * MIB) for _ in range(3)]
    with pytest.raises(GatewayError, match="for this tenant"):
        holding(shares, "noisy", MIB)
    held += holding(shares, "noisy", 1000), holding(shares, "quiet", 64 * MIB)
    with pytest.raises(GatewayError, match="too many large"):
        holding(shares, "third", MIB)
    for share in held:
        share.close()
    assert shares.held_bytes == 0


def test_one_body_over_the_whole_limit_does_not_shut_others_out(shares):
    holding(shares, "noisy", 300 * MIB)
    assert holding(shares, "quiet", 2 * MIB).size == 2 * MIB


async def test_dense_bodies_take_turns_to_be_parsed_and_turn_no_upload_away(shares):
    first, second, parsed = (holding(shares, "batches", 15 * MIB) for _ in range(3))
    await first.hold_values(150 * MIB, may_wait=True)
    waiting = asyncio.create_task(second.hold_values(150 * MIB, may_wait=True))
    await asyncio.sleep(0)
    others = [holding(shares, "batches", 60 * MIB), holding(shares, "quiet", MIB)]
    await others[1].hold_values(60 * MIB, may_wait=False)
    with pytest.raises(GatewayError, match="for this tenant"):
        await parsed.hold_values(MIB, may_wait=False)
    assert not waiting.done()
    first.release_body()
    await waiting
    for share in (first, second, parsed, *others):
        share.close()
    assert shares.held_bytes == 0


def test_a_gateways_only_tenant_may_use_everything(shares):
    for _ in range(100):
        holding(shares, "only", 256 * MIB // 100, is_alone=True)
    assert shares.requests == 100


def test_a_tenant_leaves_room_for_anothers_requests(shares):
    running = [shares.join("noisy") for _ in range(90)]
    with pytest.raises(GatewayError, match="too many requests"):
        shares.join("noisy")
    running.pop().close()
    shares.join("noisy")
    for _ in range(9):
        shares.join("quiet")


async def test_small_work_does_not_wait_for_anothers_backlog(shares):
    done = []

    def work(name):
        spin(0.003)
        done.append(name)

    backlog = asyncio.gather(*(shares.join("noisy").run(work, number) for number in range(20)))
    await asyncio.sleep(0)
    await shares.join("quiet").run(work, "quiet")
    await backlog
    assert done == [0, "quiet", *range(1, 20)]


async def test_waiting_work_that_fails_or_is_cancelled_holds_nothing_up(shares):
    share, done = shares.join("noisy"), []
    await share.run(spin, 0.01)
    calls = [(done.append, "cancelled"), (int, "x"), (done.append, "last")]
    tasks = [asyncio.create_task(share.run(*call)) for call in calls]
    await asyncio.sleep(0)
    tasks[0].cancel()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert (type(results[1]), done) == (ValueError, ["last"])


async def test_large_work_waits_for_its_own_tenants_even_if_that_client_left_but_never_for_anothers(shares):
    started, gate = threading.Event(), threading.Event()
    stuck = asyncio.create_task(holding(shares, "noisy", LARGE + 1).run(lambda: started.set() or gate.wait(30)))
    await asyncio.to_thread(started.wait)
    stuck.cancel()
    behind = asyncio.create_task(holding(shares, "noisy", LARGE + 1).run(gate.is_set))
    assert await holding(shares, "quiet", LARGE + 1).run(threading.get_ident) != threading.get_ident()
    assert not behind.done()
    gate.set()
    assert await behind


async def test_work_on_a_large_body_rests_between_its_calls(shares, clock):
    def long_call():
        clock.cpu += 1

    def work():
        long_call()
        return clock.rested

    assert await holding(shares, "noisy", 2 * MIB).run(work) == pytest.approx(4, abs=0.1)
    assert await holding(shares, "only", 60 * MIB, is_alone=True).run(work) == pytest.approx(4, abs=0.1)  # no more


async def test_work_on_a_huge_body_gets_less_time_beside_another_tenants_request(shares, clock):
    def short_call():
        clock.cpu += 0.01

    def work():
        before = clock.rested
        for _ in range(100):
            short_call()
        return clock.rested - before

    huge, large = holding(shares, "noisy", 5 * MIB), holding(shares, "other", 2 * MIB)
    assert [await huge.run(work), await large.run(work)] == pytest.approx([3, 1], abs=0.1)
    large.close()
    assert await huge.run(work) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("seconds", "is_contended", "rest"), [(0.02, True, 0.04), (0.02, False, 0), (0.04, False, 0.16)]
)
async def test_a_long_piece_on_the_loop_earns_a_rest(shares, monkeypatch, seconds, is_contended, rest):
    clock = SimpleNamespace(cpu=0.0)
    monkeypatch.setattr(work_queue, "time", SimpleNamespace(thread_time=lambda: clock.cpu, monotonic=time.monotonic))
    busy, other = shares.join("busy"), shares.join("other")
    if not is_contended:
        other.close()
    ended = await busy.run(lambda: setattr(clock, "cpu", seconds) or time.monotonic())
    following = asyncio.create_task(busy.run(time.monotonic))
    for _ in range(1000):  # turns of the loop, which take no time to speak of
        await asyncio.sleep(0)
    assert rest or following.done()
    assert await following >= ended + rest


async def test_a_tenants_uploads_are_read_at_half_of_full_speed_after_a_burst(shares):
    began = time.monotonic()
    await asyncio.gather(*(shares.join("uploader").pace_reading(5_000_000) for _ in range(8)))
    assert time.monotonic() - began >= 0.09


async def test_uploads_are_read_more_slowly_beside_another_tenants_request(shares, clock, monkeypatch):
    monkeypatch.setattr(work_queue.asyncio, "sleep", sleep := AsyncMock())
    uploader, other = shares.join("uploader"), shares.join("other")
    await uploader.pace_reading(10_000_000)
    other.close()
    clock.rested += 99
    await uploader.pace_reading(10_000_000)
    sleep.assert_awaited_once_with(pytest.approx(0.03))


async def test_a_large_body_is_freed_in_its_tenants_thread_before_its_next_work(shares):
    threads = []

    class Parsed:
        def __del__(self):
            threads.append(threading.current_thread())

    share = holding(shares, "noisy", 2 * MIB)
    share.free([Parsed(), Parsed()])
    share.close()
    await asyncio.sleep(0)
    assert await holding(shares, "noisy", 2 * MIB).run(threads.__len__) == 2
    assert threading.main_thread() not in threads
