"""A pool that is short of KV memory, as its operator sees it."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
from playwright.sync_api import expect

from tests.support.pools import follow_up, prose, user
from tests.support.scripts import Gate
from tests.support.upstream import MODEL


def test_resident_tokens_a_hold_and_thrashing_are_shown(consoles, upstreams):
    worker = upstreams("vllm")
    fleet = {"name": "fleet", "type": "vllm", "endpoints": [{"name": "w1", "url": worker.url, "kv_cache_tokens": 8000}]}
    targets = [{"provider": "fleet", "model": MODEL}]
    models = [{"name": "coder", "targets": targets}, {"name": "held", "targets": targets, "queue": {"max_hold": 0.3}}]
    ui = consoles({"providers": [fleet], "models": models}).open("pools")
    conversations = [[user(prose(12_000))] for _ in range(4)]
    for messages in conversations:
        ui.ask(messages, "coder")
    worker.always = gate = Gate()
    with ThreadPoolExecutor() as threads:
        body = {"model": "coder", "messages": [user(prose(22_000))]}  # while it runs, there is no room
        threads.submit(httpx2.post, f"{ui.gateway.url}/v1/chat/completions", json=body, timeout=None, trust_env=False)
        try:
            ui.gateway.wait_for(lambda: gate.arrived, "the request to reach the worker")
            worker.always = None
            held = ui.ask([user(prose(12_000))], "held")
        finally:
            gate.release()
    expect(ui.row("w1")).to_contain_text("/ 8K")
    for messages in conversations:
        worker.empty_cache()
        evicted = ui.ask(follow_up(messages), "coder")

    ui.go(f"requests/{held}")
    expect(ui.page.get_by_text("It was held for")).to_be_visible()
    parts = ui.page.get_by_text("held for KV memory ·").inner_text()
    total, hold, routing = (
        float(number.replace(",", "")) * (1000 if unit == "s" else 1)
        for number, unit in re.findall(r"([\d.,]+) (m?s) (?:in all|held|routing)", parts)
    )
    assert hold + routing <= total * 1.02  # each is rounded
    candidate = ui.go(f"requests/{evicted}").row("fleet/w1")
    expect(candidate).to_contain_text("evicted")
    expect(candidate).not_to_contain_text("Holds the conversation")
    ui.go("doctor?days=3")
    expect(ui.page.get_by_text("The pool is thrashing")).to_be_visible()
    expect(ui.page.get_by_text("set queue.max_hold")).to_be_visible()
