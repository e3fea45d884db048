"""From what a request used to what its tenant is charged. Pure."""

from gateway.catalog.prices import Price
from gateway.state.contract import Counters
from providers.usage import Usage


def counters_for(usage: Usage, price: Price | None, estimated: bool) -> Counters:
    cost = saved = 0
    if price:
        cost = price.cost(usage)
        if usage.cached_tokens or usage.cache_write_tokens:
            saved = price.cost(Usage(usage.input_tokens, usage.output_tokens)) - cost
    return Counters(
        requests=1,
        input_tokens=usage.input_tokens,
        cached_tokens=usage.cached_tokens or 0,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
        cost=cost,
        saved=saved,
        estimated_requests=int(estimated),
        estimated_cost=cost if estimated else 0,
    )
