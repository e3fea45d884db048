"""The timeouts of an attempt, on one timer that a stream's chunks never touch."""

import asyncio
import contextlib
import math
from collections.abc import Iterator
from types import TracebackType

from gateway.catalog.schema import Timeouts
from gateway.transport import PAUSED_SECONDS, ReplySink

_CATCH_UP_SECONDS = 0.25


class Deadlines:
    """Raises TimeoutError out of its block, with `expired` set. `asyncio.timeout` would need a timer for each."""

    __slots__ = (
        "_began",
        "_cancels",
        "_is_paused",
        "_loop",
        "_output_at",
        "_sink",
        "_stall",
        "_streamed",
        "_task",
        "_timeouts",
        "_timer",
        "expired",
        "heard_at",
    )

    def __init__(self, timeouts: Timeouts, sink: ReplySink, streamed: bool) -> None:
        self._timeouts, self._sink, self._streamed = timeouts, sink, streamed
        self._loop = asyncio.get_running_loop()
        self._began = self._output_at = self._loop.time()
        self._stall, self._is_paused = math.inf, False
        self.heard_at: float | None = None  # when the stream last moved; None until its first output
        self.expired = ""

    def __enter__(self) -> None:
        task = asyncio.current_task(self._loop)
        assert task
        self._task, self._cancels = task, task.cancelling()
        timeouts = self._timeouts
        soonest = min(timeouts.total, timeouts.first_output, timeouts.idle) if self._streamed else timeouts.total
        self._check_at(self._began + soonest)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._timer.cancel()
        task = self._task
        # A cancelled task's traceback leads back here, as does the sink's relay. Those cycles would keep the bodies.
        del self._task, self._sink
        # If someone else has cancelled the task too, that goes on.
        if self.expired and task.uncancel() <= self._cancels and kind is asyncio.CancelledError:
            raise TimeoutError from error

    def limit_stall(self, seconds: float) -> None:
        """From now on, `saw_output` must be called at least this often."""
        self._stall, self._output_at = min(self._stall, seconds), self._loop.time()
        if not self.expired:
            self._timer.cancel()
            self._check_at(min(self._next_deadline()[0], self._output_at + self._timeouts.idle))

    def saw_output(self) -> None:
        self._output_at = self._loop.time()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For a wait on the tenant's share, which is not the upstream's doing. A stream's `total` goes on."""
        since, self._is_paused = self._loop.time(), True
        try:
            yield
        finally:
            waited, self._is_paused = self._loop.time() - since, False
            self._output_at += waited
            if self.heard_at is None or not self._streamed:
                self._began += waited
            else:
                self.heard_at += waited

    def _next_deadline(self) -> tuple[float, str]:
        timeouts = self._timeouts
        deadlines = [(self._began + timeouts.total, "total"), (self._output_at + self._stall, "stall")]
        if self.heard_at is not None and self._streamed:
            deadlines.append((self.heard_at + timeouts.idle, "idle"))
        elif self._streamed:
            deadlines.append((self._began + timeouts.first_output, "first_output"))
        return min(deadlines)

    def _check_at(self, due: float, may_catch_up: bool = True) -> None:
        self._timer = self._loop.call_at(due, self._check, due, may_catch_up)

    def _check(self, due: float, may_catch_up: bool) -> None:
        now = self._loop.time()
        if self._sink.blocked:  # the upstream is not being read
            self._output_at = now
        deadline, name = self._next_deadline()
        if self._is_paused:
            self._check_at(now + _CATCH_UP_SECONDS)
        elif now < deadline:
            again = min(deadline, now + self._timeouts.idle)  # output may begin, and then stop, meanwhile
            self._check_at(max(again, now + 0.001))
        elif may_catch_up and now - due > PAUSED_SECONDS:  # the upstream's bytes may be waiting in the socket
            self._check_at(now + _CATCH_UP_SECONDS, may_catch_up=False)
        else:
            self.expired = name
            self._task.cancel()
