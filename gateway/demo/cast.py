"""The demo's made-up tenants, and its catalog."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from gateway.demo.worker import MODEL

BALANCED_MODEL = f"{MODEL}-balanced"  # the same workers, with no regard for their caches
GUEST_KEY = "demo"
_PROVIDER = "simulated"
_PRICE = {"input": 3, "cached_input": 0.3, "output": 15}


@dataclass(frozen=True, slots=True)
class App:
    """A tenant, and how its users behave. Lengths are in words."""

    name: str
    users: int
    daily_usd: int
    system_words: int
    message_words: tuple[int, int]
    turns: tuple[int, int]
    model: str = MODEL
    sends_session: bool = False
    stamps_time: bool = False  # into its system prompt, which spoils its cache on every turn
    rpm: int | None = None
    key: str = field(default_factory=lambda: f"demo-{secrets.token_hex(12)}", repr=False)


APPS = (
    App("simulated-support", 4, 300, 900, (30, 200), (4, 10)),
    App("simulated-coding", 3, 1000, 2500, (200, 900), (8, 20), sends_session=True),
    App("simulated-newsroom", 2, 400, 1200, (100, 400), (5, 9), stamps_time=True),
    App("simulated-search", 1, 200, 200, (300, 700), (3, 6), model=BALANCED_MODEL),
    App("simulated-trial", 1, 5, 300, (30, 150), (2, 5), rpm=20),
)


def catalog(endpoints: list[dict[str, str]]) -> dict[str, Any]:
    model = {"targets": [{"provider": _PROVIDER}], "price": _PRICE}
    tenants = [
        {"name": app.name, "keys": [app.key], "budget": {"usd": app.daily_usd, "period": "day"}}
        | ({"limits": {"rpm": app.rpm}} if app.rpm else {})
        for app in APPS
    ]
    return {
        "providers": [{"name": _PROVIDER, "type": "openai_compatible", "endpoints": endpoints}],
        "models": [model | {"name": MODEL}, model | {"name": BALANCED_MODEL, "mode": "load_balance"}],
        # Anyone can be the guest, who must not reach a real provider that is added through the console.
        "tenants": [{"name": "guest", "keys": [GUEST_KEY], "providers": [_PROVIDER]}, *tenants],
    }
