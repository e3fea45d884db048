import asyncio
import gc
from types import SimpleNamespace

import pytest

from gateway.engine import garbage_collection
from gateway.engine.garbage_collection import Collector
from tests.support.processes import eventually


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, full_collections=0)
    clock.objects = clock.peak = 1_000_000
    clock.garbage = 0
    clock.getallocatedblocks, clock.RUSAGE_SELF = lambda: clock.objects + clock.garbage, None
    clock.getrusage = lambda _: SimpleNamespace(ru_maxrss=clock.peak)
    for module in ("time", "sys", "resource"):
        monkeypatch.setattr(garbage_collection, module, clock)

    def note(phase, info):
        if phase == "stop" and info["generation"] == 2:
            clock.full_collections += 1
            clock.garbage = 0

    thresholds, callbacks = gc.get_threshold(), gc.callbacks[:]
    gc.callbacks[:] = [note]
    gc.set_threshold(700, 10, 10)
    yield clock
    gc.callbacks[:] = callbacks
    gc.set_threshold(*thresholds)


def test_full_collections_come_back_once_large_bodies_stop(clock):
    collector = Collector()
    for _ in range(2):
        collector.put_off()
        clock.now += 29
        gc.collect(0)
        assert gc.get_threshold()[1] == 1 and gc.get_threshold()[2] > 1_000_000
        clock.now += 2
        gc.collect(0)
        assert gc.get_threshold() == (700, 10, 10)


def test_full_collections_wait_for_bodies_that_are_still_held(clock):
    held = ["a body"]
    Collector().put_off(lambda: bool(held))
    clock.now += 99
    gc.collect(0)
    assert gc.get_threshold()[2] > 1_000_000
    held.clear()
    gc.collect(0)
    assert gc.get_threshold() == (700, 10, 10)


@pytest.fixture
def collections_in(clock):
    """How many full collections are made while large bodies keep coming for this many minutes."""
    collector = Collector()
    collector.put_off()

    def run(minutes):
        clock.full_collections = 0
        for _ in range(3 * minutes):
            clock.now += 20
            collector.put_off()
        return clock.full_collections

    return run


def test_a_short_collection_is_made_every_ten_minutes(clock, collections_in):
    clock.objects += 100_000
    assert collections_in(22) == 2


def test_a_collection_that_is_due_waits_for_a_moment_when_it_is_short(clock, collections_in):
    clock.objects += 2_000_000
    assert collections_in(600) == 0
    clock.objects -= 2_000_000
    assert collections_in(1) == 1


def test_short_collections_do_not_creep_into_long_ones(clock, collections_in):
    counts = []
    for _ in range(3):
        clock.objects += 200_000
        counts.append(collections_in(11))
    assert counts == [1, 0, 0]


def test_growing_memory_brings_long_collections_back(clock, collections_in):
    clock.objects, clock.peak = 3_000_000, 9_000_000  # which the bodies explain, since it was before one was due
    assert collections_in(11) == 0
    clock.peak *= 1.3
    assert [collections_in(1), collections_in(21)] == [1, 2]


def test_memory_levels_off_if_requests_do_leave_cycles(clock, collections_in):
    peaks = []
    for _ in range(300):
        clock.garbage += 100_000
        clock.peak = max(clock.peak, clock.objects + clock.garbage)
        collections_in(1)
        peaks.append(clock.peak)
    assert peaks[-1] == peaks[30]


async def test_many_clients_keep_the_young_generations_empty(clock):
    clients, collector = [10], Collector()
    looks = []
    watching = asyncio.create_task(collector.keep_watching(lambda: looks.append(1) or clients[0]))
    await eventually(lambda: len(looks) > 1)
    assert gc.get_threshold() == (700, 10, 10)
    gc.disable()
    try:
        clients[0], young = 5000, []
        await eventually(lambda: not any(one is young for age in (0, 1) for one in gc.get_objects(age)))
    finally:
        gc.enable()
        watching.cancel()
    assert gc.get_threshold()[2] > 1_000_000
