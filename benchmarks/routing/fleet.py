"""A model of a fleet, and the references that need no gateway.

Each worker has an LRU prefix cache and prefills one request at a time; decoding costs it nothing. So the
figures rank routers, and do not predict a GPU's times.
"""

import math
import statistics
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.routing.workloads import CHARS_PER_TOKEN, Row

CACHE_BLOCK_TOKENS = 128
Summary = dict[str, float]


class Prompt(NamedTuple):
    tokens: int
    blocks: list[int]  # each a hash of everything up to its end

    @classmethod
    def of(cls, text: str) -> "Prompt":
        size, blocks, link = CACHE_BLOCK_TOKENS * CHARS_PER_TOKEN, [], 0
        for start in range(0, len(text) - size + 1, size):
            blocks.append(link := hash((link, text[start : start + size])))
        return cls(len(text) // CHARS_PER_TOKEN, blocks)


class Served(NamedTuple):
    worker: int
    tokens: int
    cached: int
    first_token_at: float


@dataclass
class Worker:
    number: int
    cache_tokens: float
    prefill_rate: float
    restart_at: float = math.inf
    blocks: OrderedDict[int, None] = field(default_factory=OrderedDict)
    free_at: float = 0.0
    prompt_tokens: int = 0  # since it started

    def held(self, prompt: Prompt, now: float) -> int:
        """How many of the prompt's blocks it has."""
        if now >= self.restart_at:
            self.blocks, self.prompt_tokens, self.restart_at = OrderedDict(), 0, math.inf
        return next((i for i, block in enumerate(prompt.blocks) if block not in self.blocks), len(prompt.blocks))

    def prefill(self, prompt: Prompt, now: float) -> Served:
        cached = self.held(prompt, now) * CACHE_BLOCK_TOKENS
        for block in reversed(prompt.blocks):  # a prompt's tail is evicted before its head
            self.blocks[block] = None
            self.blocks.move_to_end(block)
        while len(self.blocks) * CACHE_BLOCK_TOKENS > self.cache_tokens:
            self.blocks.popitem(last=False)
        self.prompt_tokens += prompt.tokens
        self.free_at = max(now, self.free_at) + (prompt.tokens - cached) / self.prefill_rate
        return Served(self.number, prompt.tokens, cached, self.free_at)


@dataclass(frozen=True)
class Scenario:
    rows: list[Row]
    size: int
    cache_tokens: float  # of one worker
    prefill_rate: float
    restart: bool

    def workers(self) -> list[Worker]:
        workers = [Worker(number, self.cache_tokens, self.prefill_rate) for number in range(self.size)]
        if self.restart:
            workers[0].restart_at = self.rows[len(self.rows) // 2].at
        return workers

    def summary(self, served: dict[int, Served]) -> Summary:
        """`served` is by the row's index. TTFT runs from a request's scheduled arrival."""
        ttfts = sorted(one.first_token_at - self.rows[index].at for index, one in served.items())
        return {
            "hit_rate": round(sum(s.cached for s in served.values()) / sum(s.tokens for s in served.values()), 4),
            "ttft_mean": round(statistics.mean(ttfts), 3),
            "ttft_p50": round(ttfts[len(ttfts) // 2], 3),
            "ttft_p99": round(ttfts[int(len(ttfts) * 0.99)], 3),
            "busiest_share": round(max(Counter(s.worker for s in served.values()).values()) / len(served), 3),
        }

    def references(self) -> dict[str, Summary]:
        """The pooled cache is one as large as all of them together, and is never restarted."""
        prompts = [Prompt.of("".join(row.texts())) for row in self.rows]

        def play(choose: Callable[[int, Prompt, float], Worker]) -> Summary:
            arrivals = enumerate(zip(prompts, (row.at for row in self.rows), strict=True))
            return self.summary({i: choose(i, prompt, at).prefill(prompt, at) for i, (prompt, at) in arrivals})

        workers, oracle = self.workers(), Oracle(self.workers())
        pool = Worker(0, self.cache_tokens * self.size, self.prefill_rate * self.size)
        return {
            "round_robin": play(lambda index, *_: workers[index % self.size]),
            "oracle": play(lambda _, prompt, now: oracle.choose(prompt, now)),
            "pooled": {"hit_rate": play(lambda *_: pool)["hit_rate"]},
        }


class Oracle:
    """Sees every cache and queue exactly, though not the future, and weighs them as Warmgate does by default."""

    OWN_WEIGHT, SHARED_WEIGHT, SHARED_AFTER = 16, 0.25, 8

    def __init__(self, workers: list[Worker]) -> None:
        self._workers = workers
        self._matches: Counter[int] = Counter()  # the requests whose longest match ended at each block

    def choose(self, prompt: Prompt, now: float) -> Worker:
        held = [worker.held(prompt, now) for worker in self._workers]
        if longest := max(held):
            self._matches[prompt.blocks[longest - 1]] += 1
        popular = (n for n in range(longest, 0, -1) if self._matches[prompt.blocks[n - 1]] >= self.SHARED_AFTER)
        shared = next(popular, 0)

        def cost(worker: Worker) -> tuple[float, float]:
            has = held[worker.number]
            saved = self.OWN_WEIGHT * max(0, has - shared) + self.SHARED_WEIGHT * min(has, shared)
            return max(0, worker.free_at - now) * worker.prefill_rate - saved * CACHE_BLOCK_TOKENS, worker.free_at

        return min(self._workers, key=cost)
