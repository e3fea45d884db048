import asyncio
import csv
import json
from decimal import Decimal

from tests.support.admin import PRICE, SECRET, add_pool, add_tenant, call, chat, done, refusal
from tests.support.processes import eventually
from tests.support.scripts import Gate


async def test_usage_is_exact_grouped_safe_in_a_spreadsheet_and_outlives_its_tenant(gateways, upstreams):
    gateway, upstream = gateways(env=SECRET), upstreams("vllm")
    await add_pool(gateway, upstream, name="=1+1")
    key = await add_tenant(gateway)
    for _ in range(3):
        assert (await chat(gateway, key["key"], "=1+1", "The same long prompt. " * 100)).status == 200

    report = json.loads((await call(gateway, "GET", "/usage?tenant=acme")).body, parse_float=Decimal)
    totals, counts, price = report["totals"], upstream.reported, {name: Decimal(usd) for name, usd in PRICE.items()}
    assert {name: totals[name] for name in counts} == counts
    saved = counts["cached_tokens"] * (price["input"] - price["cached_input"]) / 10**6
    uncached = (counts["input_tokens"] * price["input"] + counts["output_tokens"] * price["output"]) / 10**6
    assert (totals["cost_usd"], totals["saved_usd"]) == (uncached - saved, saved)
    assert saved > 0
    (row,) = report["data"]
    assert (row["tenant"], row["key"], row["model"], row["endpoint"]) == ("acme", key["id"], "=1+1", "fleet/e0")
    assert (await done(gateway, "GET", "/usage?to=2001-01-01"))["data"] == []

    sheet = await call(gateway, "GET", "/usage?format=csv&group_by=model")
    (line,) = csv.DictReader(sheet.body.decode().splitlines())
    assert (line["model"], Decimal(line["cost_usd"]), "tenant" in line) == ("'=1+1", totals["cost_usd"], False)

    await done(gateway, "DELETE", "/tenants/acme")
    assert (await chat(gateway, None, "=1+1")).status == 401
    assert (await done(gateway, "GET", "/usage?tenant=acme"))["totals"]["requests"] == 3
    await add_tenant(gateway)
    assert (await chat(gateway, key["key"], "=1+1")).status == 401
    assert (await done(gateway, "GET", "/usage?tenant=acme"))["totals"]["requests"] == 0
    for query in ("", f"?tenant_id={row['tenant_id']}"):
        assert (await done(gateway, "GET", f"/usage{query}"))["totals"]["requests"] == 3


async def test_a_tenant_sees_its_own_usage_and_budgets_and_nothing_of_another(gateways, upstreams):
    gateway, upstream = gateways(env=SECRET), upstreams("vllm")
    await add_pool(gateway, upstream)
    acme = (await add_tenant(gateway, budget=[{"usd": 1}, {"usd": 2, "period": "day", "enforce": False}]))["key"]
    rival = await add_tenant(gateway, "rival")
    for key in (acme, rival["key"], rival["key"]):
        assert (await chat(gateway, key)).status == 200

    upstream.always = gate = Gate()
    running = asyncio.create_task(chat(gateway, acme))
    await eventually(lambda: gate.arrived)
    own, shares = await gateway.get("/v1/usage", key=acme), await gateway.metrics()
    gate.release()
    await running
    month, spent = own.json["budgets"][0], own.json["totals"]["cost_usd"]
    assert own.json["totals"]["requests"] == 1
    assert month["held_usd"] > month["spent_usd"] == spent > 0
    assert shares.sum("warmgate_budget_used_ratio", tenant="acme", enforced="true") == spent
    assert shares.sum("warmgate_budget_used_ratio", tenant="acme", enforced="false") == spent / 2
    assert b"rival" not in own.body
    assert rival["id"].encode() not in own.body

    asked = [await gateway.get(f"/usage?tenant={name}", key=acme) for name in ("rival", "nobody")]
    assert refusal(asked[0]) == (400, "tenant")
    assert asked[0].body == asked[1].body
    assert (await gateway.get("/v1/usage", key=None)).status == 401
