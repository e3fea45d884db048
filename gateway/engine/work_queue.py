"""One tenant's parsing and converting, done so that other tenants' requests and streams keep their pace.

Small work is done on the event loop, up to a quantum in each turn of the loop, as in deficit round robin. A turn with
nothing else in it takes microseconds, so a tenant loses little unless others need the time. A piece that is much longer
than a quantum also earns a rest, while another tenant has a request running: that one needs many turns.

Large work is done in a thread, one piece at a time. A parser holds the interpreter until it returns, and takes it back
whenever the loop lets go. So the thread rests for as long as it has worked, which leaves the loop whole stretches.
Reading large bodies from sockets earns the same rest.

Streams are relayed from their sockets' callbacks, which is too often to time. They have an allowance of their own in
each turn, by an estimate. Past it they queue as small work.
"""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable, Sized
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from gateway import background
from gateway.engine.garbage_collection import COLLECTOR
from providers.formats.common import large_replies

LARGE = 1 << 20  # bytes
MAX_THREADS = 64  # beyond this many tenants with large work at once, they wait for each other

_HUGE = 4 << 20  # bytes; beside another tenant's request, work on more than this gets a quarter of the time
_QUANTUM = 0.0005  # seconds, as are the rest
_GAP = 0.003  # between quanta, so that a thread has the interpreter to itself
_OVERHEAD = 0.0001  # what a request costs outside this queue, spread over its pieces of work
_FLOOD = 64  # pieces waiting, from which each takes a turn of its own: others' requests need many turns, and short ones
_SECONDS_PER_BYTE = 2e-9  # to receive it, or up to 5e-9 into fresh memory on a virtual machine
_BURST = 0.05  # what a tenant that has been idle may do without a rest
_SLICE = 0.005  # of a thread between two rests, and the longest piece on the loop that earns none
_REST = 2  # times as long as a piece on the loop that earns one
_LONG_CALL = 0.03  # such as a parser's, which cannot be interrupted; no call on an agent's prompt takes as long
_LONG_REST = 4  # times as long as such a call, so that no request waits through two
_RELAYING = 0.001  # in each turn, and up to twice that
_SECONDS_PER_CHUNK, _SECONDS_PER_RELAYED_BYTE = 15e-6, 40e-9  # as for a stream that is converted

_Result = TypeVar("_Result")
_threads = ThreadPoolExecutor(MAX_THREADS, "large-bodies")
_working: set["_Pacer"] = set()  # those whose threads are neither resting nor idle


class WorkQueue:
    def __init__(self, is_contended: Callable[[], bool]) -> None:
        self._is_contended = is_contended
        self._resumes_at = 0.0  # by the clock
        self._debt = 0.0  # on the loop; each turn pays off a quantum
        self._relayed = 0.0  # a debt too
        self._has_turn = False  # whether `_take_turn` is running or scheduled
        self._waiting: deque[tuple[asyncio.Future[Any] | None, Callable[..., Any], tuple[Any, ...]]] = deque()
        self._thread_lock, self._reading_lock = asyncio.Lock(), asyncio.Lock()
        self._pacer = _Pacer(is_contended, self._waiting)

    async def run(
        self, size: int, is_shared: bool, work: Callable[..., _Result], arguments: tuple[Any, ...]
    ) -> _Result:
        """`size` is that of the bytes to work on. Unless `is_shared`, there is no other tenant to leave time for."""
        if size > LARGE:
            return await self._run_in_thread(size, is_shared, partial(large_replies.freeing, partial(work, *arguments)))
        if not is_shared:
            return work(*arguments)
        if self._debt < _QUANTUM and not self._waiting:
            return self._run_now(work, arguments)
        done: asyncio.Future[_Result] = asyncio.get_running_loop().create_future()
        self.add(done, work, arguments)
        try:
            return await done
        finally:
            del done  # it may hold an error, whose traceback holds this frame: a cycle that would keep the body

    def add(
        self,
        done: asyncio.Future[Any] | None,
        work: Callable[..., Any],
        arguments: tuple[Any, ...],
        is_urgent: bool = False,
    ) -> None:
        """Queue small work. `done` gets its result."""
        if not self._has_turn:
            self._has_turn = True
            asyncio.get_running_loop().call_soon(self._take_turn)
        (self._waiting.appendleft if is_urgent else self._waiting.append)((done, work, arguments))

    async def pace_reading(self, size: int) -> None:
        """Count bytes that were read from a socket. While the reader waits here, nothing more is read from it."""
        async with self._reading_lock:
            self._pacer.count(size * _SECONDS_PER_BYTE, 0.2 if self._is_contended() else 0.5)
            if seconds := self._pacer.rest_left():
                await asyncio.sleep(seconds)

    def may_relay(self, size: int) -> bool:
        """Whether a chunk of a stream may be relayed at once. If so, it is counted."""
        if (before := self._relayed) > 2 * _RELAYING:
            return False
        self._relayed += _SECONDS_PER_CHUNK + size * _SECONDS_PER_RELAYED_BYTE
        if self._relayed > _RELAYING >= before:
            asyncio.get_running_loop().call_soon(self._pay_for_relaying)
        return True

    def _pay_for_relaying(self) -> None:
        self._relayed -= _RELAYING
        if self._relayed > _RELAYING:
            rest = _REST * _RELAYING if self._relayed > _SLICE else 0
            asyncio.get_running_loop().call_later(rest, self._pay_for_relaying)

    def _run_now(self, work: Callable[..., _Result], arguments: tuple[Any, ...]) -> _Result:
        started = time.thread_time()  # the clock would also count the time that other threads took
        try:
            return work(*arguments)
        finally:
            spent = time.thread_time() - started
            is_flood = len(self._waiting) > _FLOOD and self._is_contended()
            self._debt += spent + (_QUANTUM if is_flood else _OVERHEAD)
            if spent > _SLICE:  # or the tenant's thread and its readers would fill the rest that this earns
                self._pacer.count(spent, 1 / (1 + _REST) if self._is_contended() else 1)
            if spent > _LONG_CALL:  # a request that came meanwhile has not been read, so it cannot be known of yet
                self._resumes_at = time.monotonic() + _LONG_REST * spent
            elif spent > _SLICE and self._is_contended():
                self._resumes_at = time.monotonic() + _REST * spent

    def _take_turn(self) -> None:
        if (rest := self._resumes_at - time.monotonic()) > 0:
            self._debt = _QUANTUM  # the rest pays for the others
            asyncio.get_running_loop().call_later(rest, self._take_turn)
            return
        self._debt = max(0.0, self._debt - _QUANTUM)
        while self._waiting and self._debt < _QUANTUM:
            self._run_next()
        self._has_turn = bool(self._waiting)
        if self._waiting:
            is_anothers_thread_working = len(_working) > (self._pacer in _working)
            asyncio.get_running_loop().call_later(_GAP if is_anothers_thread_working else 0, self._take_turn)

    def _run_next(self) -> None:
        done, work, arguments = self._waiting.popleft()
        try:
            if done is None:
                self._run_now(work, arguments)
            elif not done.cancelled():
                done.set_result(self._run_now(work, arguments))
        except Exception as error:
            if done is None:
                background.report("callback", error)
            else:
                done.set_exception(error)
            del done

    async def _run_in_thread(self, size: int, is_shared: bool, work: Callable[[], _Result]) -> _Result:
        await self._thread_lock.acquire()
        paced = partial(self._pacer.run, size, work) if is_shared else work
        job = asyncio.get_running_loop().run_in_executor(_threads, paced)
        job.add_done_callback(self._end_job)
        try:
            await asyncio.wait([job])  # if the client leaves, the thread goes on, and so must the lock
            return job.result()
        finally:
            del job

    def _end_job(self, job: asyncio.Future[Any]) -> None:
        job.exception()  # nobody may be waiting for it
        self._thread_lock.release()


class _Pacer:
    """Holds one tenant's reading and threads to half of the interpreter's time, or less. It is a token bucket."""

    def __init__(self, is_contended: Callable[[], bool], backlog: Sized) -> None:
        """`backlog` is the tenant's work that waits for the loop."""
        self._is_contended, self._backlog, self._is_huge = is_contended, backlog, False
        self._rested_at = 0.0  # by the clock, when the work so far has had its rest
        self._counted = 0.0  # by the current thread's CPU time
        self._slice_ends = 0.0

    def count(self, spent: float, share: float) -> None:
        now = time.monotonic()
        self._rested_at = max(self._rested_at, now - spent - _BURST) + spent / share
        if spent > _LONG_CALL:
            self._rested_at = max(self._rested_at, now + _LONG_REST * spent)

    def rest_left(self) -> float:
        return max(0.0, self._rested_at - time.monotonic())

    def run(self, size: int, work: Callable[[], _Result]) -> _Result:
        """Call this in a thread, and in one at a time."""
        self._is_huge = size > _HUGE
        COLLECTOR.put_off()
        self._counted = time.thread_time()
        self._rest()
        sys.setprofile(self._between_calls)  # the one way to be told of each call, in code that knows nothing of this
        try:
            return work()
        finally:
            sys.setprofile(None)
            _working.discard(self)
            self._count_slice()

    def _between_calls(self, frame: object, event: str, argument: object) -> None:
        if time.monotonic() > self._slice_ends:
            if self._is_huge:
                COLLECTOR.age()
            self._count_slice()
            self._rest()

    def _count_slice(self) -> None:
        spent = time.thread_time() - self._counted
        self._counted += spent
        self.count(spent, 0.25 if (self._is_huge or self._backlog) and self._is_contended() else 0.5)

    def _rest(self) -> None:
        if seconds := self.rest_left():
            _working.discard(self)
            time.sleep(seconds)
        _working.add(self)
        self._slice_ends = time.monotonic() + _SLICE
