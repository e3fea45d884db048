import json

import pytest

from gateway.catalog import schema
from gateway.catalog.prices import compile_price, listed_price, read_price_list
from gateway.catalog.problems import CatalogError
from gateway.tenancy.charges import counters_for
from providers.usage import Usage


def price(**fields):
    return compile_price(schema.Price(**fields))


def test_each_kind_of_token_has_its_own_price():
    claude = price(input=3, cached_input=0.3, cache_write=3.75, cache_write_1h=6, output=15)
    usage = Usage(1000, 10, cached_tokens=600, cache_write_tokens=300, cache_write_1h_tokens=100)
    assert claude.cost(usage) == 100 * 3000 + 600 * 300 + 200 * 3750 + 100 * 6000 + 10 * 15000
    assert counters_for(usage, claude, False).saved == 1000 * 3000 + 10 * 15000 - claude.cost(usage)


def test_fractions_of_a_nano_dollar_are_rounded_once():
    assert price(input=0.0375).cost(Usage(1001)) == 37538


def test_cache_prices_default_to_input_and_impossible_counts_cannot_lower_a_cost():
    assert price(input=1).cost(Usage(10, 0, cached_tokens=4, cache_write_tokens=4)) == 10_000
    assert price(input=1, cached_input=0.1).cost(Usage(10, 0, cached_tokens=999)) == 1000


def test_a_tier_prices_the_whole_request():
    tiered = price(input=1, output=2, tiers=[{"above": 100, "input": 3}])
    assert [tiered.cost(Usage(tokens, 1)) for tokens in (0, 100, 101)] == [2000, 102_000, 305_000]


def test_litellms_format():
    listed = {
        "sample_spec": {"input_cost_per_token": 0.0},
        "big": {
            "input_cost_per_token": 1.25e-06,
            "output_cost_per_token": 1e-05,
            "cache_read_input_token_cost": 1.25e-07,
            "input_cost_per_token_above_200k_tokens": 2.5e-06,
            "input_cost_per_token_batches": 1e-09,
        },
        "azure/big": {"input_cost_per_token": 2e-06},
        "speech": {"input_cost_per_token": 0, "input_cost_per_second": 0.0001},
        "free": {"input_cost_per_token": 0, "output_cost_per_token": 0},
        "broken": {"input_cost_per_token": "cheap"},
    }
    prices = read_price_list(json.dumps(listed).encode())
    assert set(prices) == {"big", "azure/big", "free"}
    assert prices["big"] == price(input=1.25, output=10, cached_input=0.125, tiers=[{"above": 200_000, "input": 2.5}])
    assert [listed_price(prices, kind, "big") for kind in ("azure", "openai")] == [prices["azure/big"], prices["big"]]
    with pytest.raises(CatalogError, match="prices_file: is not valid JSON"):
        read_price_list(b"{")
