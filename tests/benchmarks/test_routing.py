"""The routing benchmark works; and on its virtual clock, which times nothing, the defaults keep their promise."""

import json
import subprocess
import sys

import pytest

from tests.support.processes import ROOT, clean_env


@pytest.fixture
def benchmark(tmp_path):
    def run(*flags):
        command = [sys.executable, "-m", "benchmarks.routing", *map(str, flags)]
        done = subprocess.run(command, cwd=ROOT, env=clean_env(tmp_path), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_self_correction_shortens_waits_when_caches_are_small(benchmark):
    flags = ["--virtual", "--workload", "small-caches", "--requests", 1200]
    on, off = benchmark(*flags)["gateway"], benchmark(*flags, "--routing", '{"self_correct": false}')["gateway"]
    assert on["hits_of_pooled"] > 0.95
    assert on["ttft_of_round_robin"] < off["ttft_of_round_robin"] < 0.7


def test_a_trace_is_replayed_through_real_replicas(benchmark, tmp_path):
    rows = [
        {"timestamp": 15_000 * turn, "input_length": 512 * (turn + 2), "output_length": 1, "hash_ids": blocks}
        for turn in range(2)
        for blocks in (list(range(first, first + turn + 2)) for first in (0, 10, 20))
    ]
    (trace := tmp_path / "trace.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    result = benchmark("--trace", trace, "--workers", 2)
    assert result["gateway"]["failed"] == 0
    assert result["gateway"]["hit_rate"] == result["oracle"]["hit_rate"] == result["pooled"]["hit_rate"] == 0.4
    assert result["round_robin"]["hit_rate"] == 0
