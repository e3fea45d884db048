"""Conversations return to the server that holds their prompt, by the count of real servers.

The clients are the official SDK and send no session id, so the gateway has only the prompts to go by.
"""

import asyncio
from dataclasses import dataclass
from itertools import pairwise

import pytest

pytestmark = pytest.mark.timeout(600)

ENOUGH = 0.9
TOPICS = ["Bees", "Glaciers", "Violins", "Submarines", "Cheese", "Comets"]
# Each turn adds more than a tenth, so a server that missed the last turn cannot reach ENOUGH.
QUESTIONS = [
    "Name one fact that a child of ten would find surprising.",
    "Now name one that would surprise the parents of that child.",
    "Which of those two facts would make the better title for a talk?",
    "Suggest a closing sentence for the talk, as short as you can make it.",
]


@dataclass
class Turn:
    endpoint: str
    prompt_tokens: int
    cached_tokens: int


class Conversation:
    def __init__(self, number, topic, clients):
        self.number, self.topic, self.clients = number, topic, clients
        # The topic comes first, so that conversations share nothing but the template's opening.
        brief = (
            f"{topic} are your subject. You are a guide in a small museum, and today a school is visiting. "
            "Answer in one plain sentence, avoid long words, and never make up a number that you do not know. "
            "If a question strays from your subject, lead the visitors back to it politely."
        )
        self.messages = [{"role": "system", "content": brief}]
        self.turns = []

    async def ask(self, question):
        """Each turn goes through the replica that did not see the last; half of the conversations stream."""
        client = self.clients[(self.number + len(self.turns)) % len(self.clients)]
        self.messages.append({"role": "user", "content": question})
        streamed = self.number < len(TOPICS) / 2
        options = {"stream": True, "stream_options": {"include_usage": True}} if streamed else {}
        raw = await client.chat.completions.with_raw_response.create(
            model="chat", messages=self.messages, max_tokens=6, temperature=0, timeout=300, **options
        )
        if streamed:
            chunks = [chunk async for chunk in raw.parse()]
            text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
            usage = chunks[-1].usage
        else:
            text, usage = raw.parse().choices[0].message.content, raw.parse().usage
        assert text
        self.messages.append({"role": "assistant", "content": text})
        endpoint = raw.headers["x-warmgate-endpoint"]
        self.turns.append(Turn(endpoint, usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens))

    def reuse(self):
        """For each later turn, how much of the previous prompt the server found in its cache."""
        pairs = pairwise(self.turns)
        return [min(1.0, turn.cached_tokens / previous.prompt_tokens) for previous, turn in pairs]


@pytest.fixture
def converse(llama_servers, gateways):
    async def run(**model_fields):
        # With a slot for every conversation on each server, nothing is evicted: only routing can lose a cache.
        servers = llama_servers(2, slots=len(TOPICS), context=512)
        endpoints = [{"name": name, "url": server.url} for name, server in zip("ab", servers, strict=True)]
        catalog = {
            "providers": [{"name": "llama", "type": "llamacpp", "endpoints": endpoints}],
            "models": [{"name": "chat", "targets": [{"provider": "llama", "model": servers[0].model}]} | model_fields],
        }
        clients = [replica.openai() for replica in gateways.replicas(2, catalog)]
        conversations = [Conversation(number, topic, clients) for number, topic in enumerate(TOPICS)]

        # They open together, so that load spreads them over both servers. Then they take turns on an idle fleet,
        # where load_balance tosses a coin for each request: all 18 fall its way once in 260,000 runs.
        await asyncio.gather(*(conversation.ask(QUESTIONS[0]) for conversation in conversations))
        for question in QUESTIONS[1:]:
            for conversation in conversations:
                await conversation.ask(question)

        report(model_fields.get("mode", "cache_affinity"), conversations)
        assert {turn.endpoint for each in conversations for turn in each.turns} == {"llama/a", "llama/b"}
        assert all(each.turns[0].cached_tokens < each.turns[0].prompt_tokens / 4 for each in conversations)
        return [share for conversation in conversations for share in conversation.reuse()]

    return run


def report(mode, conversations):
    print(f"{mode}: server, cached/prompt tokens")
    for each in conversations:
        cells = (f"{turn.endpoint} {turn.cached_tokens:3}/{turn.prompt_tokens:3}" for turn in each.turns)
        print(f"  {each.topic:11}", "   ".join(cells))
    shares = [share for each in conversations for share in each.reuse()]
    print(
        f"  {sum(share >= ENOUGH for share in shares)} of {len(shares)} later turns reused at least {ENOUGH:.0%} "
        f"of the previous prompt; mean {sum(shares) / len(shares):.0%}, least {min(shares):.0%}"
    )


async def test_by_default_every_later_turn_reuses_the_previous_prompt(converse):
    assert min(await converse()) >= ENOUGH


async def test_under_load_balance_the_same_traffic_does_not(converse):
    assert min(await converse(mode="load_balance")) < ENOUGH
