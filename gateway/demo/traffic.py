"""Made-up conversations, sent as an app would send them."""

import asyncio
import random
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import aiohttp
import orjson

from gateway.demo.cast import App

_WORDS = ("cache", "route", "prompt", "token", "stream", "worker", "prefix", "tenant", "replica", "latency", "budget")


@dataclass(slots=True)
class Tally:
    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0


def _text(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(_WORDS, k=words))


async def converse(http: aiohttp.ClientSession, url: str, app: App, user: int, tally: Tally) -> None:
    """One simulated user, for ever."""
    rng, instructions = random.Random(f"{app.name} {user}"), _text(random.Random(app.name), app.system_words)
    while True:
        history: list[dict[str, str]] = []
        session = {"session_id": f"{rng.getrandbits(64):x}"} if app.sends_session else {}
        for _ in range(rng.randint(*app.turns)):
            await asyncio.sleep(rng.uniform(0.1, 2.5))
            stamp = f"The time is {datetime.now(UTC).isoformat()}. " if app.stamps_time else ""
            history.append({"role": "user", "content": _text(rng, rng.randint(*app.message_words))})
            messages = [{"role": "system", "content": stamp + instructions}, *history]
            if not (answer := await _ask(http, url, app, {"messages": messages, **session}, tally)):
                break
            history.append({"role": "assistant", "content": answer})


async def _ask(http: aiohttp.ClientSession, url: str, app: App, fields: dict[str, Any], tally: Tally) -> str | None:
    body = fields | {"model": app.model, "stream": True, "stream_options": {"include_usage": True}}
    try:
        async with http.post(f"{url}/v1/chat/completions", json=body, headers={"x-api-key": app.key}) as reply:
            lines = (await reply.read()).splitlines()
    except (aiohttp.ClientError, TimeoutError):
        return None
    chunks = [orjson.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    if not (chunks and (usage := chunks[-1].get("usage"))):
        return None
    tally.requests += 1
    tally.prompt_tokens += usage["prompt_tokens"]
    tally.cached_tokens += (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    return "".join(choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"])
