"""Keeps the garbage collector from turning one tenant's large bodies into a pause for every request."""

import gc
import time
from collections.abc import Callable
from typing import TypeVar

_QUIET_SECONDS, _LONGEST_DELAY = 30.0, 600.0  # for a full collection
_NEVER = 1 << 30

_Result = TypeVar("_Result")


def uncollected(work: Callable[[], _Result]) -> _Result:
    """A parser would set off collections that walk what it has just made."""
    if not gc.isenabled():  # another thread is at work, and this one's end must not start them for it
        return work()
    gc.disable()
    try:
        return work()
    finally:
        gc.enable()


class Collector:
    """A full collection walks every parsed body that is held, though those have no cycles and are freed without it.

    So full collections wait until such bodies have stopped coming, or until the wait has been too long.
    """

    def __init__(self) -> None:
        self._usual = 0  # the threshold of full collections, while they are put off
        self._first = self._last = 0.0  # when they were put off

    @staticmethod
    def is_due() -> bool:
        return gc.get_count()[0] > gc.get_threshold()[0]

    def collect(self) -> None:
        """For the thread whose work made it due. On the loop it would earn no rest, and could come twice."""
        self.put_off()
        gc.collect(1)

    def put_off(self) -> None:
        """Say that parsed bodies have very many objects just now."""
        self._last = time.monotonic()
        if (threshold := gc.get_threshold()[2]) != _NEVER:
            self._usual, self._first = threshold, self._last
            _set_threshold(_NEVER)
        if self._resume not in gc.callbacks:
            gc.callbacks.append(self._resume)
        if self._last - self._first > _LONGEST_DELAY:
            self._first = self._last
            gc.collect()

    def _resume(self, phase: str, info: object) -> None:
        """Young collections go on, and each of them calls this."""
        if gc.get_threshold()[2] == _NEVER and time.monotonic() - self._last > _QUIET_SECONDS:
            _set_threshold(self._usual)


COLLECTOR = Collector()


def _set_threshold(of_full_collections: int) -> None:
    gc.set_threshold(*gc.get_threshold()[:2], of_full_collections)
