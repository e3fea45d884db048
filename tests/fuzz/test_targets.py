"""Keeps the fuzzer's targets working, with no fuzzer."""

import pytest

from tests.fuzz.targets import SEEDS, TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_finds_no_fault_in_its_seeds(name):
    for seed in (b"", *SEEDS[TARGETS[name]]):
        TARGETS[name](seed)
