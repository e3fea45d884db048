"""The first-output, idle and total timeouts of an attempt, on one timer that a stream's chunks never touch."""

import asyncio
from types import TracebackType

from gateway.catalog.schema import Timeouts


class Deadlines:
    """Raises TimeoutError out of its block, with `expired` set."""

    __slots__ = ("_began", "_loop", "_scope", "_streamed", "_timeouts", "_timer", "expired", "heard_at")

    def __init__(self, timeouts: Timeouts, streamed: bool) -> None:
        self._timeouts, self._streamed = timeouts, streamed
        self._loop = asyncio.get_running_loop()
        self._scope = asyncio.timeout(None)
        self._began = self._loop.time()
        self.heard_at: float | None = None  # when the stream last moved; None until its first output
        self.expired = ""

    async def __aenter__(self) -> "Deadlines":
        await self._scope.__aenter__()
        self._check()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._timer.cancel()
        await self._scope.__aexit__(kind, error, traceback)

    def _check(self) -> None:
        timeouts, now = self._timeouts, self._loop.time()
        deadline = again = self._began + timeouts.total
        name = "total"
        if self._streamed:
            if self.heard_at is None:
                sooner, its_name = self._began + timeouts.first_output, "first_output"
            else:
                sooner, its_name = self.heard_at + timeouts.idle, "idle"
            if sooner < deadline:
                deadline, name = sooner, its_name
            again = min(deadline, now + timeouts.idle)  # output may begin, and then stall, meanwhile
        self._timer = self._loop.call_at(max(again, now + 0.001), self._check)
        if now >= deadline:
            self._timer.cancel()
            self.expired = name
            self._scope.reschedule(now)
