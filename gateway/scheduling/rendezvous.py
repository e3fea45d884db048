"""Weighted rendezvous hashing: replicas agree on a choice without speaking to each other."""

from math import log

_MASK = (1 << 64) - 1
_SCALE = 1 / (1 << 53)


def draw(seed: int, salt: int, weight: float) -> float:
    """The lowest draw wins, with a chance in proportion to its weight."""
    mixed = ((seed ^ salt) * 0x9E3779B97F4A7C15) & _MASK
    mixed = ((mixed ^ mixed >> 32) * 0xBF58476D1CE4E5B9) & _MASK
    return -log(((mixed >> 11) + 0.5) * _SCALE) / weight
