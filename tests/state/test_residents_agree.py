"""residents.lua and memory/residents.py, taken through the same random histories on a clock that the test sets."""

import random
from importlib.resources import files
from types import SimpleNamespace

import msgspec
import pytest
import redis

from gateway.state.memory import residents
from gateway.state.redis import keys
from gateway.state.residency import Footprint
from tests.support.redis_servers import fresh_prefix

TICK = 125  # milliseconds. As seconds it is exact in binary, so both sides agree on what is just at a cutoff.
PLENTY = 10**6
SCRIPT = f"""
local now, action, id, footprint = tonumber(ARGV[1]), ARGV[2], ARGV[3], cjson.decode(ARGV[4])
{(files("gateway.state.redis.fleet") / "residents.lua").read_text()}
local its = residents()
its.weigh('e', footprint, false)
if action == 'has_room' then return its.has_room('e', footprint, tonumber(id)) and 1 or 0 end
if action == 'leave' then its.leave('e', footprint)
elseif action == 'served' or action == 'failed' then its.finish('e', id, footprint[1], action == 'served')
else its[action]('e', id, footprint) end
its.save()
"""


class Both:
    """One endpoint's residents, in Redis and in memory."""

    def __init__(self, client):
        self.now = 10**9
        self._script, self._keys = client.register_script(SCRIPT), keys.fleet(fresh_prefix()).names
        self._memory = residents.Residents()

    def _in_redis(self, action, argument, footprint):
        self._memory.occupancy(footprint)  # as in a pick, both weigh first
        return self._script(self._keys, [self.now, action, argument, msgspec.json.encode(footprint)])

    def change(self, action, booking, footprint):
        self._in_redis(action, booking, footprint)
        if action == "leave":
            self._memory.leave(footprint)
        elif action in ("served", "failed"):
            self._memory.end(booking, footprint.name, was_served=action == "served")
        else:
            getattr(self._memory, action)(booking, footprint)

    def tightest(self, footprint, running):
        """The footprint with a capacity at which it just fits in memory, and with one token less."""
        short, enough = 1, PLENTY
        while enough - short > 1:
            middle = (short + enough) // 2
            if self._memory.has_room(msgspec.structs.replace(footprint, capacity=middle), running):
                enough = middle
            else:
                short = middle
        return [msgspec.structs.replace(footprint, capacity=capacity) for capacity in (enough, short)]

    def redis_has_room(self, footprint, running):
        return bool(self._in_redis("has_room", running, footprint))


@pytest.mark.parametrize("seed", range(4))
def test_both_find_room_at_the_same_capacity(redis_url, monkeypatch, seed):
    draw, running, ended, is_grace_longer = random.Random(seed), {}, [], set()
    with redis.Redis.from_url(redis_url) as client:
        both = Both(client)
        monkeypatch.setattr(residents, "time", SimpleNamespace(time=lambda: both.now / 1000))
        for step in range(200):
            both.now += TICK * draw.choice((0, 1, 1, 2, 10))
            window = draw.choice((0, 1250, 5000, 5000, 5000, 10_000))  # each replica learns its own
            names = [*ended[-8:], *(one.name for one in running.values())]
            earlier = draw.sample(names, min(len(names), draw.randrange(3)))
            opening = draw.choice((None, None, ("opening", 70)))
            turn = Footprint(f"turn{step}", draw.randint(50, 900), PLENTY, window, 0, earlier, opening=opening)

            requests = draw.choice((0, 1, 3, 8, 100))
            fitting, too_tight = both.tightest(turn, requests)
            assert both.redis_has_room(fitting, requests) and not both.redis_has_room(too_tight, requests), step
            is_grace_longer.add(fitting.grace_ms(requests) > window)

            if len(running) > draw.randrange(4):
                booking = draw.choice(list(running))
                ending = running.pop(booking)
                both.change(draw.choice(("served", "served", "served", "failed")), booking, ending)
                ended.append(ending.name)
            action, booking = draw.choice(("start", "start", "start", "reserve", "leave")), f"booking{step}"
            both.change(action, booking, turn)
            if action != "leave":
                running[booking] = turn if action == "start" else msgspec.structs.replace(turn, name=booking)
    assert is_grace_longer == {False, True}
