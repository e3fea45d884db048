"""Prices, in integers: nano-dollars for a million tokens, and costs in nano-dollars."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import orjson

from gateway.catalog import schema
from gateway.catalog.problems import CatalogError, Problem, validate
from providers.usage import Usage

NANO = 10**9
_MILLION = 10**6

_LITELLM_RATES = {
    "input_cost_per_token": "input",
    "output_cost_per_token": "output",
    "cache_read_input_token_cost": "cached_input",
    "cache_creation_input_token_cost": "cache_write",
    "cache_creation_input_token_cost_above_1hr": "cache_write_1h",
}
_LITELLM_FIELD = re.compile(rf"({'|'.join(_LITELLM_RATES)})(?:_above_(\d+)k_tokens)?")


def nano(usd: Decimal) -> int:
    return round(usd * NANO)


@dataclass(frozen=True, slots=True)
class Rates:
    above: int  # applies to prompts longer than this
    input: int
    output: int
    cached_input: int
    cache_write: int
    cache_write_1h: int


@dataclass(frozen=True, slots=True)
class Price:
    tiers: tuple[Rates, ...]  # the highest threshold first
    per_request: int

    def cost(self, usage: Usage) -> int:
        for rates in self.tiers:
            if usage.input_tokens > rates.above:
                break
        cached = min(usage.cached_tokens, usage.input_tokens) if usage.cached_tokens else 0
        written = usage.cache_write_tokens and min(usage.cache_write_tokens, usage.input_tokens - cached)
        written_1h = written and min(usage.cache_write_1h_tokens, written)
        millionths = (
            (usage.input_tokens - cached - written) * rates.input
            + cached * rates.cached_input
            + (written - written_1h) * rates.cache_write
            + written_1h * rates.cache_write_1h
            + usage.output_tokens * rates.output
        )
        return self.per_request + (millionths + _MILLION // 2) // _MILLION


def compile_price(spec: schema.Price) -> Price:
    """A rate that a tier leaves out is the one below it; a cache rate that nothing gives is the input rate."""
    given: dict[str, int] = {}
    tiers = []
    for rates in (spec, *sorted(spec.tiers, key=lambda tier: tier.above)):
        given |= {name: nano(usd) for name in schema.Rates.model_fields if (usd := getattr(rates, name)) is not None}
        fresh = given.get("input", 0)
        write = given.get("cache_write", fresh)
        above = rates.above if isinstance(rates, schema.PriceTier) else -1
        cached, write_1h = given.get("cached_input", fresh), given.get("cache_write_1h", write)
        tiers.append(Rates(above, fresh, given.get("output", 0), cached, write, write_1h))
    return Price(tuple(reversed(tiers)), nano(spec.per_request or Decimal(0)))


def listed_price(price_list: Mapping[str, Price], provider_type: str, *names: str) -> Price | None:
    """LiteLLM's list has most models under `provider/name`, and OpenAI's and Anthropic's under the bare name."""
    for name in names:
        if price := price_list.get(f"{provider_type}/{name}") or price_list.get(name):
            return price
    return None


def read_price_list(raw: bytes) -> dict[str, Price]:
    """Read LiteLLM's JSON format. A model with no usable token price is left out, so counts as unpriced."""
    try:
        document = orjson.loads(raw.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise CatalogError([Problem(("prices_file",), f"is not valid JSON, at its line {error.lineno}")]) from None
    if not isinstance(document, dict):
        raise CatalogError([Problem(("prices_file",), "should be a JSON object of models and their prices")])
    prices = {}
    for name, entry in document.items():
        if isinstance(entry, dict) and name != "sample_spec":
            try:
                prices[name] = compile_price(validate(schema.Price, price_from_litellm(entry)))
            except (CatalogError, ArithmeticError):
                continue
    return prices


def price_from_litellm(entry: dict[str, Any]) -> dict[str, Any]:
    tiers: dict[int, dict[str, Decimal]] = {0: {}}
    for field, value in entry.items():
        if value is not None and (found := _LITELLM_FIELD.fullmatch(field)):
            tier = tiers.setdefault(int(found[2] or 0) * 1000, {})
            tier[_LITELLM_RATES[found[1]]] = Decimal(str(value)) * _MILLION
    if not any(tiers[0].values()) and any("cost" in field and value for field, value in entry.items()):
        return {}  # billed by the second, the image or the query: zero a token would make it look free
    return {**tiers.pop(0), "tiers": [{"above": above, **rates} for above, rates in tiers.items()]}
