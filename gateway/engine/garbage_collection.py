"""Keeps the garbage collector from turning one tenant's large bodies or many connections into a pause for all."""

import asyncio
import gc
import resource
import sys
import time
from collections.abc import Callable

_QUIET_SECONDS, _DUE_SECONDS = 30.0, 600.0  # for a full collection
_LOOK_EVERY = 1.0  # seconds; counting objects takes a millisecond when there are millions
_FEW_OBJECTS = 300_000  # a full collection takes about a tenth of a second for each million
_GROWTH = 1.25  # of the process's peak memory
_MANY_CLIENTS, _AGE_EVERY = 500, 0.1
_NEVER = 1 << 30


class Collector:
    """A collection walks the parsed bodies in its generations, though those have no cycles and are freed without it.

    So while there are large ones, the younger generations are kept small, and full collections wait until such bodies
    have gone. If they never stop coming, a collection that is due waits for a moment when it is short. Requests leave
    almost no cycles behind, so only growing memory is a reason to make it at any cost. If that one finds much garbage,
    later ones do not wait: each would let the peak grow again.
    """

    def __init__(self) -> None:
        self._usual = gc.get_threshold()
        self._last = self._next_look = 0.0  # when they were last put off, and when to think of making one
        self._lasting_objects = 0
        self._peak_when_due = 0  # or 0 while none is due
        self._makes_garbage = False  # whether a collection has found much
        self._is_needed: Callable[[], bool] = bool

    def put_off(self, is_needed: Callable[[], bool] | None = None) -> None:
        """Say that parsed bodies have very many objects just now, and for as long as `is_needed`."""
        self._last, self._is_needed = time.monotonic(), is_needed or self._is_needed
        if (thresholds := gc.get_threshold())[2] != _NEVER:
            self._usual, self._lasting_objects = thresholds, sys.getallocatedblocks()
            self._next_look, self._peak_when_due = self._last + _DUE_SECONDS, 0
            gc.set_threshold(thresholds[0] // 5, 1, _NEVER)
        if self._resume not in gc.callbacks:
            gc.callbacks.append(self._resume)
        if self._last > self._next_look:
            self._next_look = self._last + _LOOK_EVERY
            self._collect_if_short_or_needed()

    def age(self) -> None:
        """Empty the younger generations. Their thresholds count an array of a million numbers as one object."""
        gc.collect(1)

    async def keep_watching(self, clients: Callable[[], int]) -> None:
        """Thousands of clients weigh as much as a large body. Even an idle connection keeps its last request.

        The thresholds count objects made less objects freed, so as requests come and go, all of theirs stay young.
        """
        while True:
            await asyncio.sleep(_AGE_EVERY)
            if clients() > _MANY_CLIENTS:
                self.put_off()
                self.age()

    def _collect_if_short_or_needed(self) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        self._peak_when_due = self._peak_when_due or peak
        objects = sys.getallocatedblocks()
        is_short = objects < self._lasting_objects + _FEW_OBJECTS
        if is_short or self._makes_garbage or peak > _GROWTH * self._peak_when_due:
            self._next_look, self._peak_when_due = self._last + _DUE_SECONDS, 0
            gc.collect()
            left = sys.getallocatedblocks()
            self._makes_garbage |= objects - left > _FEW_OBJECTS
            # After growth, collections this long are the lesser harm: waiting for more growth would have no end.
            self._lasting_objects = min(self._lasting_objects, left) if is_short else left

    def _resume(self, phase: str, info: object) -> None:
        """Young collections go on, and each of them calls this."""
        is_quiet = gc.get_threshold()[2] == _NEVER and time.monotonic() - self._last > _QUIET_SECONDS
        if is_quiet and not self._is_needed():
            gc.set_threshold(*self._usual)


COLLECTOR = Collector()
