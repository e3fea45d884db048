"""Made-up conversations, sent as an app would send them."""

import asyncio
import random
from dataclasses import dataclass

import aiohttp
import orjson

from gateway.demo.worker import MODEL

_WORDS = ("cache", "route", "prompt", "token", "stream", "worker", "prefix", "tenant", "replica", "latency", "budget")


@dataclass(slots=True)
class Tally:
    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0


def _text(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(_WORDS, k=words))


async def converse(http: aiohttp.ClientSession, url: str, seed: int, tally: Tally) -> None:
    """One simulated user, for ever."""
    rng = random.Random(seed)
    while True:
        messages = [{"role": "system", "content": _text(random.Random(seed % 2), 400)}]
        for _ in range(rng.randint(4, 12)):
            await asyncio.sleep(rng.uniform(0.1, 1.5))
            messages.append({"role": "user", "content": _text(rng, rng.randint(50, 500))})
            body = {"model": MODEL, "messages": messages, "stream": True, "stream_options": {"include_usage": True}}
            try:
                async with http.post(f"{url}/v1/chat/completions", json=body) as reply:
                    lines = (await reply.read()).splitlines()
            except aiohttp.ClientError:
                break
            chunks = [orjson.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
            if not (chunks and (usage := chunks[-1].get("usage"))):
                break
            tally.requests += 1
            tally.prompt_tokens += usage["prompt_tokens"]
            tally.cached_tokens += usage["prompt_tokens_details"]["cached_tokens"]
            answer = "".join(choice["delta"].get("content", "") for chunk in chunks for choice in chunk["choices"])
            messages.append({"role": "assistant", "content": answer})
