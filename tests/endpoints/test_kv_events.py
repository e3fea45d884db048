import asyncio
import contextlib
import json
from types import SimpleNamespace

import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.catalog import checks, schema
from gateway.catalog.problems import CatalogError
from gateway.endpoints.kv_events.blocks import root_digest
from gateway.endpoints.kv_events.engine_cache import MAX_BATCH_BYTES, EngineCache, Stats
from gateway.endpoints.kv_events.subscriber import MAX_FRAME_BYTES, Subscriber, _monitor, _socket
from gateway.endpoints.kv_events.watches import Prefix
from gateway.endpoints.kv_events.wire import Source, read_sources
from tests.support.kv_events import Publisher, batch, removed, stored
from tests.support.processes import eventually

TOKENS = list(range(64))
PROMPT = stored([1, 2, 3, 4], None, TOKENS)


class Rig:
    """The index's prefixes 32 and 64 are that many tokens of the prompt."""

    def __init__(self, ranks=1, limit=1000):
        self.stats, self.gone = Stats(), set()
        self.cache = EngineCache(self, self.stats, lambda *_: None)
        self.cache.endpoints = [SimpleNamespace(id="e")]
        self.cache.allow(limit)
        for rank in range(ranks):
            self.cache.add_rank(rank)

    def evict(self, tenant, eviction):
        (self.gone.difference_update if eviction.undone else self.gone.update)(eviction.hashes)

    def take(self, *events, rank=0):
        self.cache.take_batch(rank, batch(*events))
        return self.gone

    def watch(self, rank=0, salt=None):
        blocks = self.cache.ranks[rank]
        found = blocks.find(TOKENS, root_digest(None, salt))
        if found:
            self.cache.watches.add(rank, blocks, *found, [(Prefix("t", 7, size), size) for size in (32, 64)])
            self.cache.correct_index()
        return found

    def count(self, kind):
        return self.stats.events["e", kind]


OFFLOADED = stored([4], None, [], block_size=0, medium="CPU")
WINDOW = stored([1, 2, 3, 4], None, TOKENS, group_idx=1, kv_cache_spec_kind="sliding_window")


@pytest.mark.parametrize(
    ("events", "gone"),
    [
        ([removed([4])], {64}),
        ([["BlockRemoved", [4, 3, 2]]], {32, 64}),
        ([removed([99])], set()),
        ([{"type": "AllBlocksCleared"}], {32, 64}),
        ([PROMPT, removed([4])], set()),
        ([PROMPT, removed([4]), removed([4])], {64}),
        ([removed([4, 3, 2]), stored([2], 1, TOKENS[16:32])], {64}),
        ([OFFLOADED, removed([4])], set()),
        ([OFFLOADED, removed([4]), removed([4], medium="CPU")], {64}),
        ([removed([4], medium="CPU")], set()),
        ([WINDOW, removed([2], group_idx=1), removed([4])], {64}),
    ],
)
def test_a_prefix_lasts_as_long_as_some_copy_of_its_last_block(events, gone):
    rig = Rig()
    rig.take(PROMPT)
    rig.watch()
    for event in events:
        rig.take(event)
    assert (rig.gone, rig.count("malformed")) == (gone, 0)


def test_a_prefix_lasts_while_any_rank_has_it():
    rig = Rig(ranks=2)
    for rank in (0, 1):
        rig.take(PROMPT, rank=rank)
        rig.watch(rank)
    assert rig.take(removed([4]), rank=0) == set()
    assert rig.take(removed([4]), rank=1) == {64}


def test_a_prompt_is_found_after_its_eviction_and_without_its_opening():
    rig = Rig()
    rig.take(stored([b"3", b"4"], b"2", TOKENS[32:]), removed([b"4"]))
    assert rig.watch()
    assert rig.gone == {64}


@pytest.mark.parametrize("salted", [{"extra_keys": [["s"], None, None, None]}, {"cache_salt": "s"}])
def test_a_salted_prompt_is_found_only_with_its_salt(salted):
    rig = Rig()
    rig.take(PROMPT | salted)
    assert (rig.watch(), rig.watch(salt="other")) == (None, None)
    assert rig.watch(salt="s")


def test_memory_is_capped():
    rig = Rig(limit=16)
    for first in range(0, 400, 4):
        hashes = list(range(first, first + 4))
        rig.take(stored(hashes, None, TOKENS), removed(hashes))
    assert sum(rig.cache.ranks[0].get(one) is not None for one in range(400)) == 2
    rig.take(stored(list(range(20)), None, TOKENS * 5))
    assert (rig.stats.blocks["e"], rig.count("over_cap")) == (16, 1)


_values = st.recursive(st.none() | st.integers(-1, 20) | st.text(max_size=2), lambda inner: st.lists(inner, max_size=3))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.binary(max_size=30), st.dictionaries(st.sampled_from([*PROMPT, "extra_keys", "lora_name"]), _values))
def test_bad_events_stop_nothing_else(noise, damage):
    rig = Rig()
    rig.cache.take_batch(0, noise)
    rig.take(stored([8], 9, TOKENS[:16]) | damage, "nonsense", stored([101, 102, 103, 104], None, TOKENS))
    assert rig.watch() and rig.count("malformed")


@pytest.mark.parametrize(
    ("document", "sources"),
    [
        ({"1": {"endpoint": "tcp://*:2", "replay_endpoint": "tcp://n:3"}}, {1: ("tcp://h:2", "tcp://n:3")}),
        (
            {"kv_events": {"endpoint_port_base": 5, "dp_size": 2}},
            {0: ("tcp://h:5", None), 1: ("tcp://h:6", None)},
        ),
        ({"kv_events": {"endpoint_port_base": 5, "dp_size": 10**9}}, {}),
        ({"kv_events_config": None}, {}),
        ({"0": {"endpoint": "ipc:///events"}}, {}),
        ([], {}),
    ],
)
def test_the_sockets_that_an_engine_names(document, sources):
    assert read_sources(json.dumps(document).encode(), "h") == sources


@pytest.mark.parametrize(("type", "says"), [("vllm", r"warmgate\[kv-events\]"), ("openai", "is hosted")])
def test_a_provider_that_cannot_be_followed_is_refused(monkeypatch, type, says):
    monkeypatch.setattr(checks, "find_spec", lambda name: None)
    provider = {"name": "p", "type": type, "kv_events": True, "endpoints": [{"name": "e", "url": "http://127.0.0.1"}]}
    with pytest.raises(CatalogError, match=says):
        checks.check(schema.Catalog.model_validate({"providers": [provider]}), {})


@contextlib.asynccontextmanager
async def following():
    """With no replay socket."""
    rig, publisher = Rig(), Publisher()
    await publisher.start()
    task = asyncio.create_task(
        Subscriber(rig.cache, 0, Source(f"tcp://127.0.0.1:{publisher.port}", None)).keep_listening()
    )
    try:
        await publisher.subscribed()
        await publisher.publish(batch(PROMPT))
        await eventually(rig.watch)
        yield rig, publisher
    finally:
        task.cancel()
        await asyncio.wait([task])
        await publisher.stop()


async def test_a_disconnection_after_its_monitor_has_closed_stops_no_other_subscriber():
    publisher = Publisher()
    await publisher.start()
    with _socket(zmq.SUB, address := f"tcp://127.0.0.1:{publisher.port}") as events:
        with _monitor(events) as monitor:
            events.connect(address)
            await monitor.recv_multipart()
        await asyncio.sleep(0.1)  # ZeroMQ closes it in the background; too short a wait can only hide the fault
        await publisher.stop()
        async with asyncio.timeout(30), following() as (rig, _):
            assert rig.cache.connected


async def test_with_no_replay_a_restart_shows_in_the_next_batch():
    async with following() as (rig, publisher):
        await publisher.stop()
        await publisher.start()
        await eventually(lambda: rig.count("disconnect"))
        assert not rig.gone

        async def is_seen():
            await publisher.send([b"kv", bytes(8), batch()])
            return rig.gone == {32, 64}

        await eventually(is_seen)


async def test_oversized_batches_are_dropped_and_a_gap_leaves_the_index_alone():
    async with following() as (rig, publisher):
        await publisher.publish(bytes(MAX_BATCH_BYTES + 1))
        await eventually(lambda: rig.count("oversized"))
        await publisher.publish(bytes(MAX_FRAME_BYTES + 1))
        await eventually(lambda: rig.count("disconnect"))

        async def is_heard_again():
            await publisher.publish(batch(removed([4])))
            return rig.count("gap")

        await eventually(is_heard_again)
        assert (rig.gone, len(rig.cache.watches)) == (set(), 0)
