import gc
from types import SimpleNamespace

import pytest

from gateway.engine import garbage_collection
from gateway.engine.garbage_collection import Collector


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, full_collections=0)
    monkeypatch.setattr(garbage_collection, "time", clock)

    def note(phase, info):
        clock.full_collections += phase == "stop" and info["generation"] == 2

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


def test_large_bodies_that_never_stop_put_a_full_collection_off_for_ten_minutes(clock):
    collector = Collector()
    collector.put_off()
    clock.full_collections = 0
    for clock.now in range(0, 1300, 20):
        collector.put_off()
    assert clock.full_collections == 2
