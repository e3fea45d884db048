"""Restarts, outages, lost data and wrong keys: serving goes on, and nobody's access widens."""

import stat

from tests.support.admin import (
    SECRET,
    add_pool,
    add_tenant,
    call,
    chat,
    done,
    file_with,
    provider_of,
    refusal,
    until_reported,
    until_status,
)
from tests.support.gateways import IN_PROCESS
from tests.support.pools import UPSTREAM_KEY


def restart(gateway, **env):
    gateway.stop()
    gateway.env = {name: value for name, value in (gateway.env | env).items() if value}
    gateway.start()


async def test_in_the_embedded_mode_everything_survives_a_restart(gateways, upstreams):
    gateway = gateways(env={"WARMGATE_REDIS_URL": None, "WARMGATE_ADMIN_KEY": None})
    data = gateway.directory / "data"
    admin_key = gateway.env["WARMGATE_ADMIN_KEY"] = (data / "admin.key").read_text().strip()
    await add_pool(gateway, upstreams("vllm", keys=[UPSTREAM_KEY]))
    key, revoked = await add_tenant(gateway, budget={"usd": 1}), await add_tenant(gateway, "beta")
    await done(gateway, "DELETE", f"/tenants/beta/keys/{revoked['id']}")
    assert (await chat(gateway, key["key"])).status == 200
    paths = ("/usage?tenant=acme", "/audit", "/tenants/beta/keys", "/providers")
    before = [await done(gateway, "GET", path) for path in paths]
    assert before[0]["budgets"][0]["spent_usd"] > 0

    restart(gateway, WARMGATE_ADMIN_KEY=None)
    gateway.env["WARMGATE_ADMIN_KEY"] = admin_key
    assert [await done(gateway, "GET", path) for path in paths] == before
    assert [(await chat(gateway, one)).status for one in (key["key"], revoked["key"], None)] == [200, 401, 401]
    for path in (data / "admin.key", data / "secret.key", *data.glob("*.jsonl")):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert str(data / "admin.key") in gateway.logs()
    assert admin_key not in gateway.logs()


async def test_a_restart_during_an_outage_serves_the_copy_and_a_new_replica_stays_shut(own_redis, gateways, upstreams):
    env, upstream = SECRET | {"WARMGATE_REDIS_URL": own_redis.url}, upstreams("vllm", keys=[UPSTREAM_KEY])
    gateway = gateways(env=env)
    await add_pool(gateway, upstream)
    key = (await add_tenant(gateway))["key"]
    own_redis.call("SAVE")
    own_redis.stop()
    assert (await call(gateway, "PUT", "/tenants/beta", {})).code == (503, "not_ready")

    restart(gateway)
    assert [(await chat(gateway, one)).status for one in (key, "dummy-wrong", None)] == [200, 401, 401]
    # It shares the data directory, and must not take the copy of another prefix for its own.
    stranger = gateways(file_with(upstream), env=env | {"WARMGATE_DATA_DIR": gateway.env["WARMGATE_DATA_DIR"]})
    assert [(await chat(stranger, one)).code for one in (key, None)] == [(503, "not_ready")] * 2
    assert [(await one.get("/readyz?catalog")).status for one in (gateway, stranger)] == [200, 503]

    own_redis.start()
    await until_status(stranger, 200)
    assert (await stranger.get("/readyz?catalog")).status == 200
    await until_reported(gateway, store="ok", writable=True)


async def test_an_emptied_redis_deletes_nothing_and_is_restored_from_a_replica(own_redis, gateways, upstreams):
    upstream = upstreams("vllm")
    gateway = gateways(env=SECRET | {"WARMGATE_REDIS_URL": own_redis.url})
    await add_pool(gateway, upstream)
    key = (await add_tenant(gateway))["key"]
    own_redis.call("FLUSHALL")
    await until_reported(gateway, store="lost", writable=False)
    assert (await gateway.metrics()).sum("warmgate_catalog_lost") == 1
    assert [(await chat(gateway, one)).status for one in (key, None)] == [200, 401]

    late = gateways(env={name: value for name, value in gateway.env.items() if name != "WARMGATE_DATA_DIR"})
    assert [(await chat(late, one)).status for one in (key, None)] == [503, 401]
    for replica in (gateway, late):
        assert (await call(replica, "PUT", "/tenants/beta", {})).code == (409, "conflict")
    assert refusal(await call(late, "POST", "/restore")) == (409, "source")
    assert "emptied or rolled back" in gateway.logs()

    assert (await done(gateway, "POST", "/restore"))["store"] == "ok"
    await until_status(late, 200, key)
    await done(late, "PUT", "/tenants/beta", {})

    export = await done(gateway, "GET", "/export")
    own_redis.call("FLUSHALL")
    await until_reported(gateway, store="lost")
    await done(gateway, "POST", "/restore", {"source": "redis"})
    await until_status(late, 401, key)
    own_redis.call("FLUSHALL")
    await until_reported(late, store="lost")
    await done(late, "POST", "/import", export)
    await until_status(gateway, 200, key)


async def test_a_rollback_does_not_revive_a_key_even_after_later_writes(own_redis, gateways, upstreams):
    gateway = gateways(env=SECRET | {"WARMGATE_REDIS_URL": own_redis.url})
    await add_pool(gateway, upstreams("vllm"))
    key = await add_tenant(gateway)
    own_redis.call("SAVE")
    await done(gateway, "DELETE", f"/tenants/acme/keys/{key['id']}")
    gateway.stop()
    own_redis.restart()
    unaware = gateways(env={name: value for name, value in gateway.env.items() if name != "WARMGATE_DATA_DIR"})
    for name in ("b", "c"):
        await done(unaware, "PUT", f"/tenants/{name}", {})

    gateway.start()
    assert (await chat(gateway, key["key"])).status == 401
    await until_reported(unaware, store="lost")
    await done(gateway, "POST", "/restore")
    await until_status(unaware, 401, key["key"])


async def test_a_missing_or_wrong_secret_key_is_reported_and_loses_nothing(gateways, upstreams):
    upstream = upstreams("vllm", keys=[UPSTREAM_KEY])
    right = gateways(env=SECRET)
    await add_pool(right, upstream)
    shared = {name: right.env[name] for name in ("WARMGATE_REDIS_URL", "WARMGATE_REDIS_PREFIX")}
    for secret, status in ((None, 400), ("dummy-other-secret-key", 409)):
        wrong = gateways(env=shared | {"WARMGATE_SECRET_KEY": secret})
        assert "WARMGATE_SECRET_KEY" in (await done(wrong, "GET", "/status"))["faults"][0]["message"]
        refused = await call(wrong, "PUT", "/providers/other", provider_of(upstream))
        assert (refused.status, b"WARMGATE_SECRET_KEY" in refused.body) == (status, True)
        key = (await add_tenant(wrong))["key"]
        await until_status(right, 200, key)


async def test_a_stored_tenant_closes_a_gateway_for_good_and_a_files_does_not(gateways, upstreams):
    upstream = upstreams("vllm")
    first = gateways(file_with(upstream, tenants=[{"name": "acme"}]))
    first.stop()
    env = {"WARMGATE_REDIS_PREFIX": first.env["WARMGATE_REDIS_PREFIX"]}
    second = gateways(file_with(upstream), env=env)
    assert (await chat(second)).status == 200
    await done(second, "PUT", "/tenants/stored", {})
    await done(second, "DELETE", "/tenants/stored")
    second.stop()
    assert (await chat(gateways(file_with(upstream), env=env))).code == (401, "invalid_api_key")


async def test_the_in_process_state_reads_but_refuses_writes(gateways, upstreams):
    gateway = gateways(file_with(upstreams("vllm")), env={"WARMGATE_REDIS_URL": IN_PROCESS})
    assert (await call(gateway, "PUT", "/tenants/acme", {})).code == (409, "conflict")
    assert (await call(gateway, "POST", "/endpoints/filed/e0/drain")).code == (409, "conflict")
    assert (await chat(gateway)).status == 200
    assert (await done(gateway, "GET", "/usage"))["data"][0]["tenant"] == "anonymous"
