import pytest

from gateway.endpoints.engine_metrics import read_page, read_properties, recognize
from gateway.endpoints.kv_memory import EngineMemory, Pauses

VLLM = "vllm:num_requests_waiting 0\nvllm:num_requests_running 0\n"
SGLANG = "sglang:num_queue_reqs 0\nsglang:num_running_reqs 0\n"
CONFIG = 'vllm:cache_config_info{{block_size="16",engine="{}",{}}} 1.0\n'
TOTAL = 'sglang:max_total_num_tokens{{dp_rank="{}",tp_rank="{}"}} 5000.0\n'


def two_ranks(labels):
    return CONFIG.format(0, labels) + CONFIG.format(1, labels)


@pytest.mark.parametrize(
    ("page", "tokens"),
    [
        (VLLM, 0),
        (VLLM + CONFIG.format(0, 'num_gpu_blocks="100",num_gpu_blocks_override="None"'), 1600),
        (VLLM + CONFIG.format(0, 'num_gpu_blocks="None"'), 0),
        (VLLM + CONFIG.format(0, f'num_gpu_blocks="{"9" * 5000}"'), 0),
        (VLLM + CONFIG.format(0, 'kv_cache_size_tokens="900",num_gpu_blocks="100"'), 900),
        (VLLM + two_ranks('num_gpu_blocks="200"'), 3200),  # the blocks are a total already
        (VLLM + two_ranks('kv_cache_size_tokens="1600",num_gpu_blocks="200"'), 3200),
        (SGLANG + TOTAL.format(0, 0) + TOTAL.format(0, 1), 5000),
        (SGLANG + TOTAL.format(0, 0) + TOTAL.format(1, 1), 10_000),
    ],
    ids=range(9),
)
def test_the_capacity_on_a_metrics_page(page, tokens):
    assert read_page(recognize(page.encode()), page.encode())[0].kv_cache_tokens == tokens


def test_other_pages_are_no_engines():
    assert recognize(b"<html>vllm:num_requests_running</html>") is None


@pytest.mark.parametrize(
    ("document", "tokens"),
    [
        (b'{"total_slots": 4, "default_generation_settings": {"n_ctx": 2048}}', 8192),
        (b'{"total_slots": null, "default_generation_settings": {"n_ctx": 2048}}', 0),
        (b'{"role": "router"}', 0),
        (b"[]", 0),
        (b"", 0),
    ],
)
def test_the_capacity_in_llama_cpps_properties(document, tokens):
    assert read_properties(document) == tokens


@pytest.mark.parametrize(
    ("hits", "misses", "reported", "expected"),
    [
        ([900], [1100, 1200], 0, (0, None)),
        ([900], [1100, 1200, 1050, 5000], 0, (1050, "learned")),  # between the hit and the third miss
        ([900, 1300, 1400, 1500], [1100, 1200, 1050], 0, (0, None)),  # they were chance
        ([], [10, 20, 30], 0, (0, None)),  # it may cache nothing at all
        ([1100], [1150, 1200, 1300], 1000, (1000, "reported")),
        ([700, 800, 900, 3000], [], 1000, (1000, "reported")),  # another conversation had refreshed it
        ([3000], [], 1000, (3000, "learned")),  # it spills to the host's memory
        ([200], [250, 260, 270], 1000, (235, "learned")),  # others use it too
    ],
)
def test_capacity_is_learned_from_hits_and_misses(hits, misses, reported, expected):
    engine = EngineMemory()
    for depth in misses:
        engine.observe(depth, hit=False)
    for depth in hits:
        engine.observe(depth, hit=True)
    assert engine.capacity(reported) == expected


@pytest.mark.parametrize(
    ("hits", "largest_known", "expected"),
    [([], 1000, 1000), ([400], 1000, 1000), ([4000], 1000, 5000), ([400, 400, 4000], 1000, 1000), ([4000], 0, 0)],
)
def test_an_unknown_capacity_is_guessed_from_the_others_and_from_its_hits(hits, largest_known, expected):
    engine = EngineMemory()
    for depth in hits:
        engine.observe(depth, hit=True)
    assert engine.guess(largest_known) == expected


def test_estimates_are_scaled_by_believable_counts():
    engine = EngineMemory()
    for _ in range(300):
        engine.counted(1000, 1300)
        engine.counted(1000, 1)
    assert engine.scale == pytest.approx(1.3, abs=0.01)


@pytest.mark.parametrize("pace", [0.01, 1, 100])
def test_the_window_follows_the_pauses_whatever_their_pace(pace):
    pauses = Pauses()
    for number in range(1000):
        pauses.observe(pace * (number % 16), 1000)
    assert 10 * pace <= pauses.window <= 13 * pace


@pytest.mark.parametrize(("returns_in_eight", "held_window"), [(8, 60), (6, 60), (3, 15), (0, 0)])
def test_requests_are_held_for_less_of_the_window_where_few_conversations_return(returns_in_eight, held_window):
    pauses = Pauses()
    for number in range(8):
        pauses.observe(60 if number < returns_in_eight else 0, 1000)
    assert (pauses.window, pauses.held_window) == (60 if returns_in_eight else 0, held_window)


def test_traffic_that_never_returns_needs_no_window():
    pauses = Pauses()
    for _ in range(8):
        pauses.observe(0, 1000)
    assert pauses.window == 0
