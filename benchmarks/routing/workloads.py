"""The requests to replay: generated from a seed, or read from a trace in Mooncake's format."""

import gzip
import hashlib
import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from benchmarks.gateways import MODEL

CHARS_PER_TOKEN, BLOCK_TOKENS = 4, 512
SHAPES = ("chat", "document", "completion")
_MAX_BLOCKS = 200


class Row(NamedTuple):
    at: float  # seconds
    blocks: list[int]  # equal ids stand for equal text
    input_tokens: int
    output_tokens: int

    def texts(self) -> list[str]:
        size = BLOCK_TOKENS * CHARS_PER_TOKEN
        words = (hashlib.sha256(b"%d" % block).hexdigest()[:15] + " " for block in self.blocks)
        texts = [word * (size // len(word)) for word in words]
        texts[-1] = texts[-1][: max(1, self.input_tokens * CHARS_PER_TOKEN - size * (len(texts) - 1))]
        return texts

    def request(self, index: int, shape: str) -> tuple[str, dict[str, Any]]:
        """Its route and body. The seed tells the worker which request this is."""
        texts = self.texts()
        body = {"model": MODEL, "seed": index, "max_tokens": max(1, self.output_tokens), "stream": True}
        if shape == "completion":
            return "completions", body | {"prompt": "".join(texts)}
        if shape == "document":
            texts = ["".join(texts)]
        messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
        return "chat/completions", body | {"messages": messages}


def read_trace(path: Path, count: int) -> list[Row]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        rows = [orjson.loads(line) for line in itertools.islice(lines, count)]
    return [Row(r["timestamp"] / 1000, r["hash_ids"], r["input_length"], r["output_length"]) for r in rows]


@dataclass(frozen=True)
class Sessions:
    """Sessions that start at random, each a system prompt and a history that grows. Sizes are medians, in blocks."""

    requests_a_second: float
    system_prompts: int  # the nth is used 1/n as often as the first
    system_blocks: int
    opening_blocks: float
    turn_blocks: float
    mean_turns: float
    pause: float  # seconds between turns
    output_tokens: int

    def __call__(self, count: int, seed: int) -> list[Row]:
        draw, start = random.Random(seed), 0.0
        rows: list[Row] = []
        ids = itertools.count(self.system_prompts * self.system_blocks)
        # Sessions go on starting past the cut, so that the load does not tail off.
        while len(rows) < 3 * count:
            start += draw.expovariate(self.requests_a_second / self.mean_turns)
            rows += self._session(start, draw, ids)
        return sorted(rows)[:count]

    def _session(self, at: float, draw: random.Random, ids: Iterator[int]) -> Iterator[Row]:
        def about(median: float) -> int:
            return math.ceil(draw.lognormvariate(math.log(median), 0.8))

        prompts = range(self.system_prompts)
        first = self.system_blocks * draw.choices(prompts, [1 / (n + 1) for n in prompts])[0]
        blocks = [*range(first, first + self.system_blocks), *itertools.islice(ids, about(self.opening_blocks))]
        while len(blocks) <= _MAX_BLOCKS:
            output = about(self.output_tokens)
            yield Row(at, blocks, len(blocks) * BLOCK_TOKENS, output)
            if draw.random() < 1 / self.mean_turns:
                return
            at += output * DECODE_SECONDS + about(self.pause)
            blocks = [*blocks, *itertools.islice(ids, about(self.turn_blocks))]


DECODE_SECONDS = 0.025  # for each token
_CONVERSATIONS = Sessions(3.2, 1, 1, opening_blocks=12, turn_blocks=1.5, mean_turns=4, pause=40, output_tokens=250)
_AGENTS = Sessions(3.5, 4, 40, opening_blocks=3, turn_blocks=2, mean_turns=10, pause=3, output_tokens=120)


class Workload(NamedTuple):
    generate: Callable[[int, int], list[Row]]
    cache_share: float = 1
    restart: bool = False  # half way through, the first worker's cache is emptied


WORKLOADS = {
    "conversations": Workload(_CONVERSATIONS),
    "agents": Workload(_AGENTS),
    "small-caches": Workload(_CONVERSATIONS, cache_share=0.25),
    "restart": Workload(_CONVERSATIONS, restart=True),
}
