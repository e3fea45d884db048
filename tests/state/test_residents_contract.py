"""Conversations in engines' KV memory: what is counted, what that costs, and who is held."""

import asyncio

import pytest
from msgspec.structs import replace

from gateway.state.contract import Booked, Cooldown
from gateway.state.redis import keys
from gateway.state.residency import MAX_CONVERSATIONS, Footprint
from gateway.state.tickets import Queued, Ticket
from tests.support.processes import eventually
from tests.support.state import booking_request, offer

LONG = 600_000  # a window that no test outlasts


@pytest.fixture(params=["memory", "redis", "cluster"])
def kind(request):
    return request.param


def turn(name, tokens, *, after=None, cached=0, on="a", window=LONG, capacity=1000, crowding=0, opening=None, **fields):
    """An offer for a conversation's turn. Its last one was named `after`, and the index expects `cached` of it."""
    footprint = Footprint(name, tokens, capacity, window, crowding, [after] if after else [], cached, 16, opening)
    return replace(offer(on, prefill=tokens - cached, warm=bool(cached), **fields), footprint=footprint)


async def serve(fleet, one):
    assert isinstance(await fleet.book(booking_request("served", one)), Booked)
    await fleet.free("served", 1)
    await asyncio.sleep(0.002)  # Redis orders them by the millisecond


async def resident(fleet):
    return (await fleet.load()).resident_tokens


class Waiter:
    def __init__(self, fleet, name, *offers, tenant="t", urgency=0, size_class=0):
        self.fleet, self.woken = fleet, False
        lanes = "l" * 16, f"{size_class:016d}"
        ticket = Ticket("m", "m", lanes[0], tenant, urgency, 10, 100, 10**6, self.wake, held_lane=lanes[1])
        self.request = booking_request(name, *offers, ticket=ticket, may_hold=True)

    def wake(self):
        self.woken = True

    async def ask(self):
        self.woken = False
        return await self.fleet.book(self.request)

    async def is_held(self):
        outcome = await self.ask()
        return not isinstance(outcome, Booked) and outcome.held and isinstance(outcome.queue, Queued)


async def test_a_turn_takes_the_place_of_the_one_before_and_a_shared_opening_counts_once(state):
    fleet = state.fleet
    await serve(fleet, turn("x1", 100, opening=("s", 50)))
    await serve(fleet, turn("y1", 200, opening=("s", 50)))
    assert await resident(fleet) == {"p/a": 350}
    booked = await fleet.book(booking_request(1, turn("x2", 130, after="x1", cached=100)))
    found = booked.occupancy[0]
    assert (found.resident_tokens, found.reuse_distance) == (250, 200 + 50) and 0 < found.idle_ms < 60_000
    assert await resident(fleet) == {"p/a": 380}


async def test_a_conversation_is_resident_while_it_runs_and_for_the_window(state):
    fleet = state.fleet
    await fleet.book(booking_request(1, turn("x", 100, window=50)))
    await asyncio.sleep(0.08)
    assert await resident(fleet) == {"p/a": 100}
    await fleet.free("1", 100)

    async def is_gone():
        return not await resident(fleet)

    await eventually(is_gone)
    again = await fleet.book(booking_request("", turn("x2", 120, after="x", cached=100, window=50)))
    assert again.occupancy[0][:2] == (0, 0)  # no longer resident, but still known


async def test_a_request_that_was_not_served_or_only_asked_leaves_nothing(state):
    fleet = state.fleet
    await fleet.book(booking_request("", turn("dry", 100)))
    await fleet.book(booking_request(1, turn("x", 100)))
    await fleet.book(booking_request(1, turn("x", 100, on="b")))  # a failover
    assert await resident(fleet) == {"p/b": 100}
    await fleet.free("1", 0)
    assert await resident(fleet) == {}


async def test_crowding_is_relative_to_capacity(state):
    fleet = state.fleet
    await serve(fleet, turn("x", 300, on="small"))
    await serve(fleet, turn("y", 500, on="large"))
    sizes = {"small": 500, "large": 2000}
    offers = [turn("z", 100, on=name, capacity=size, crowding=800 / size**2) for name, size in sizes.items()]
    assert (await fleet.book(booking_request(1, *offers))).offer == 1


@pytest.mark.parametrize(("since", "chosen", "prefill"), [(600, 0, 10), (700, 0, 110), (1000, 1, 410)])
async def test_what_was_evicted_is_prefilled_and_draws_nothing(state, since, chosen, prefill):
    fleet = state.fleet
    await serve(fleet, turn("x1", 400))
    await serve(fleet, turn("other", since))
    offers = turn("x2", 410, after="x1", cached=400), turn("x2", 410, on="b", cost=16 * 400 - 1)
    assert (await fleet.book(booking_request(1, *offers))).offer == chosen
    load = await fleet.load()
    assert load.prefill_tokens == {offers[chosen].endpoint: prefill}
    assert sum(load.resident_tokens.values()) == since + 410  # wherever it went, it is counted once


@pytest.mark.parametrize(("since", "chosen"), [(1000, 0), (1250, 1)])
async def test_an_engine_with_room_gets_the_benefit_of_the_doubt(state, since, chosen):
    await serve(state.fleet, turn("x1", 400, window=0))
    await serve(state.fleet, turn("other", since, window=0))
    offers = turn("x2", 410, after="x1", cached=400, window=0), turn("x2", 410, on="b", cost=16 * 400 - 1)
    assert (await state.fleet.book(booking_request(1, *offers))).offer == chosen


async def test_a_cold_request_is_held_while_warm_and_small_ones_pass(state):
    fleet = state.fleet
    await serve(fleet, turn("x1", 500))
    await fleet.book(booking_request("running", turn("y", 400)))
    cold = Waiter(fleet, "cold", turn("z", 300), turn("z", 300, on="fallback", tier=1))
    assert await cold.is_held()
    assert isinstance(await Waiter(fleet, "small", turn("w", 50), size_class=1).ask(), Booked)
    assert isinstance(await Waiter(fleet, "warm", turn("x2", 600, after="x1", cached=500)).ask(), Booked)
    assert not cold.woken
    await fleet.free("running", 0)
    await eventually(lambda: cold.woken)
    assert await resident(fleet) == {"p/a": 950}  # its room is kept until it comes
    assert await cold.ask() == Booked(0)
    assert await resident(fleet) == {"p/a": 950}


async def test_a_busy_engine_keeps_an_idle_conversation_beyond_the_window(state):
    """Its window has passed, so it is no longer resident. The window then grows, so that no time need be measured."""
    fleet = state.fleet
    await serve(fleet, turn("x", 600, window=0))
    await fleet.book(booking_request("running", turn("y", 100, window=0)))

    async def only_one_is_resident():
        await fleet.book(booking_request("", turn("dry", 1, window=0)))
        return await resident(fleet) == {"p/a": 100}

    await eventually(only_one_is_resident)
    assert await Waiter(fleet, "large", turn("z", 301)).is_held()
    assert isinstance(await Waiter(fleet, "fitting", turn("w", 300), size_class=1).ask(), Booked)


@pytest.mark.parametrize(("running", "tokens", "windows"), [(0, 900, 0.3), (1, 100, 0.6), (4, 100, 1.5), (9, 500, 2.5)])
def test_the_grace_grows_with_the_stall_that_a_prefill_would_cause(running, tokens, windows):
    assert Footprint("x", tokens, 1000, 10_000).grace_ms(running) == pytest.approx(10_000 * windows, abs=1)


async def test_a_turn_whose_conversation_was_evicted_is_cold(state):
    fleet = state.fleet
    await serve(fleet, turn("x1", 400))
    await serve(fleet, turn("other", 900))
    waiter = Waiter(fleet, 1, turn("x2", 410, after="x1", cached=400))
    assert await waiter.is_held()
    waiter.request.may_hold = False
    assert await waiter.ask() == Booked(0)


async def test_a_warm_request_that_waits_for_a_slot_is_not_behind_a_held_one(state):
    fleet = state.fleet
    await serve(fleet, turn("x1", 400))
    await fleet.book(booking_request("running", turn("y", 500, limit=1)))
    cold = Waiter(fleet, "cold", turn("z", 400, limit=1))
    warm = Waiter(fleet, "warm", turn("x2", 410, after="x1", cached=400, limit=1))
    assert not (await cold.ask()).held and not (await warm.ask()).held  # so far they lack a slot
    await fleet.free("running", 500)
    await eventually(lambda: warm.woken)
    assert not cold.woken


async def test_held_requests_go_by_urgency_then_by_tenant_share_as_the_window_ends(state):
    fleet, order = state.fleet, []
    await fleet.book(booking_request("running", turn("x", 1000, window=30)))
    terms = {"a1": ("a", 0), "a2": ("a", 0), "b1": ("b", 0), "urgent": ("c", 1)}
    waiters = {
        name: Waiter(fleet, name, turn(f"n{name}", 600, window=30), tenant=tenant, urgency=urgency)
        for name, (tenant, urgency) in terms.items()
    }
    assert all([await waiter.is_held() for waiter in waiters.values()])
    await fleet.free("running", 1000)
    while waiters:
        await eventually(lambda: any(waiter.woken for waiter in waiters.values()))
        (name,) = [name for name, waiter in waiters.items() if waiter.woken]
        assert await waiters.pop(name).ask() == Booked(0)
        order.append(name)
        await fleet.free(name, 600)
    assert order == ["urgent", "a1", "b1", "a2"]


async def test_a_grant_that_is_never_claimed_leaves_nothing(state):
    fleet = state.fleet
    await fleet.book(booking_request("running", turn("x", 900)))
    waiter = Waiter(fleet, "gone", turn("y", 500))
    assert await waiter.is_held()
    await fleet.free("running", 0)
    await eventually(lambda: waiter.woken)
    await fleet.free("gone")
    assert await resident(fleet) == {}


async def test_an_engine_that_is_cooling_is_not_waited_for(state):
    fleet = state.fleet
    await serve(fleet, turn("x", 1000))
    fleet.cool(Cooldown("p/a", 60, "avoid"))
    waiter = Waiter(fleet, 1, turn("y", 500), offer("fallback", tier=1, warm=False))
    assert (await waiter.ask()).offer == 1


@pytest.mark.parametrize("kind", ["memory", "redis"])
async def test_the_longest_idle_conversations_are_forgotten_beyond_the_cap(state):
    fleet, count = state.fleet, MAX_CONVERSATIONS + 10
    for number in range(count):
        await fleet.book(booking_request(number, turn(f"c{number}", 1)))
        fleet.free(str(number), 1)
    assert await resident(fleet) == {"p/a": MAX_CONVERSATIONS}


@pytest.mark.parametrize("kind", ["redis"])
async def test_a_dead_process_and_a_release_that_knows_no_residents_leave_nothing_running(open_state):
    dead, live = await open_state(lease_ttl=0.2), await open_state()
    await dead.fleet.book(booking_request("lapsed", turn("x", 100, window=1)))
    dead.fleet.local.free("lapsed")  # so it is never renewed
    await live.fleet.book(booking_request("deleted", turn("y", 200, window=1)))
    live.fleet.local.free("deleted")
    assert await resident(live.fleet) == {"p/a": 300}
    fleet_keys = keys.fleet(live._options.prefix)
    await live.client.command("HDEL", keys.SlotKeys(fleet_keys.slot, fleet_keys.names[1:2]), "deleted")

    async def is_gone():
        return not await resident(live.fleet)

    await eventually(is_gone)
