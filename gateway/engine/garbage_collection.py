"""Keeps the garbage collector from turning one tenant's large bodies into a pause for every request."""

import gc
import time
from collections.abc import Callable

_QUIET_SECONDS, _LONGEST_DELAY = 30.0, 600.0  # for a full collection
_NEVER = 1 << 30


class Collector:
    """A collection walks the parsed bodies in its generations, though those have no cycles and are freed without it.

    So while there are large ones, the younger generations are kept small, and full collections wait until such bodies
    have gone, or until the wait has been too long.
    """

    def __init__(self) -> None:
        self._usual = gc.get_threshold()
        self._first = self._last = 0.0  # when they were put off
        self._is_needed: Callable[[], bool] = bool

    def put_off(self, is_needed: Callable[[], bool] | None = None) -> None:
        """Say that parsed bodies have very many objects just now, and for as long as `is_needed`."""
        self._last, self._is_needed = time.monotonic(), is_needed or self._is_needed
        if (thresholds := gc.get_threshold())[2] != _NEVER:
            self._usual, self._first = thresholds, self._last
            gc.set_threshold(thresholds[0] // 5, 1, _NEVER)
        if self._resume not in gc.callbacks:
            gc.callbacks.append(self._resume)
        if self._last - self._first > _LONGEST_DELAY:
            self._first = self._last
            gc.collect()

    def age(self) -> None:
        """Empty the younger generations. Their thresholds count an array of a million numbers as one object."""
        gc.collect(1)

    def _resume(self, phase: str, info: object) -> None:
        """Young collections go on, and each of them calls this."""
        is_quiet = gc.get_threshold()[2] == _NEVER and time.monotonic() - self._last > _QUIET_SECONDS
        if is_quiet and not self._is_needed():
            gc.set_threshold(*self._usual)


COLLECTOR = Collector()
