import json
import signal

from tests.support.admin import (
    add_tenant,
    chat,
    done,
    file_with,
    model_on,
    provider_of,
    until_reported,
    until_status,
)
from tests.support.processes import eventually
from tests.support.upstream import MODEL


async def test_edits_swapped_links_prices_and_sighup_reload_and_a_bad_edit_does_not(gateways, upstreams):
    catalog = file_with(upstreams("vllm"))
    gateway = gateways(catalog)
    gateway.write_catalog(catalog | {"modles": []})
    assert "did you mean 'models'" in (await until_reported(gateway, fault_count=1))["file_error"]
    assert (await gateway.metrics()).sum("warmgate_catalog_file_error") == 1
    assert (await chat(gateway)).status == 200

    prices, target, link = (gateway.directory / name for name in ("prices.json", "next.yaml", "link"))
    prices.write_text(json.dumps({MODEL: {"input_cost_per_token": 0}}))
    (gateway.directory / ".env").write_text("ALIAS=first\n")
    model = {"name": "chat", "aliases": ["${ALIAS}"]} | model_on("filed", price=None)
    target.write_text(json.dumps(catalog | {"models": [model], "prices_file": "prices.json"}))
    link.symlink_to(target)
    link.replace(gateway.config)
    await until_status(gateway, 200, model="first")
    await until_reported(gateway, file_error=None)

    prices.write_text(json.dumps({MODEL: {"input_cost_per_token": 0.001}}))

    async def charged():
        await chat(gateway)
        return (await done(gateway, "GET", "/usage"))["totals"]["cost_usd"]

    await eventually(charged)
    (gateway.directory / ".env").write_text("ALIAS=second\n")
    gateway.signal(signal.SIGHUP)
    await until_status(gateway, 200, model="second")


async def test_a_file_that_clashes_with_the_store_wins_and_the_rest_is_served(gateways, upstreams):
    upstream = upstreams("vllm")
    catalog = file_with(upstream, tenants=[{"name": "filed"}])
    gateway = gateways(catalog | {"providers": [*catalog["providers"], {"name": "gone"} | provider_of(upstream)]})
    await done(gateway, "PUT", "/models/both", model_on("gone", "filed"))
    await done(gateway, "PUT", "/models/only", model_on("gone"))
    key, shadowed = await add_tenant(gateway), await add_tenant(gateway, "beta")
    orphan = await done(gateway, "POST", "/tenants/filed/keys")

    gateway.write_catalog(catalog | {"tenants": [{"name": "beta"}]})
    status = await until_reported(gateway, fault_count=5)
    faulty = {"models/both", "models/only", "tenants/beta", f"keys/{shadowed['id']}", f"keys/{orphan['id']}"}
    assert {fault["object"] for fault in status["faults"]} == faulty
    assert [(await chat(gateway, key["key"], model)).status for model in ("both", "only")] == [200, 404]
    assert [(await chat(gateway, one["key"])).status for one in (shadowed, orphan)] == [401, 401]

    for path in ("/tenants/beta", "/models/only", f"/tenants/filed/keys/{orphan['id']}"):
        await done(gateway, "DELETE", path)
    await done(gateway, "PUT", "/models/both", model_on("filed"))
    assert (await done(gateway, "GET", "/status"))["faults"] == []
