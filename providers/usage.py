"""Token counts, in one convention for every upstream."""

from dataclasses import dataclass, field
from typing import Any

BYTES_PER_TOKEN = 4  # for estimates, where no count is reported
MAX_COUNT = 1 << 32


@dataclass(slots=True)
class Usage:
    input_tokens: int = 0  # cached reads and cache writes included
    output_tokens: int = 0  # reasoning included
    cached_tokens: int | None = None  # None: the upstream did not say, which is not zero
    cache_write_tokens: int = 0  # all writes, the one-hour ones included
    cache_write_1h_tokens: int = 0
    reasoning_tokens: int = field(default=0, compare=False)  # only for converted replies to repeat


def count(holder: Any, name: str) -> int | None:
    """`holder[name]` if it is a believable token count. Upstreams send nulls and worse."""
    value = holder.get(name) if type(holder) is dict else None
    return value if type(value) is int and 0 <= value < MAX_COUNT else None
