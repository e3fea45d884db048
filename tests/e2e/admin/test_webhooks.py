import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.admin import SECRET, call, chat, command, done, file_with, refusal, until_status
from tests.support.gateways import IN_PROCESS
from tests.support.processes import eventually
from tests.support.receivers import SIGNING_SECRET, TOKEN, Receiver
from tests.support.scripts import fail

A_DOLLAR_EACH = {"input": 0, "output": 0, "per_request": 1}


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def chat_service():
    with Receiver(is_chat=True) as receiver:
        yield receiver


def signed(receiver, **fields):
    return {"name": "billing", "url": receiver.url, "secret": SIGNING_SECRET} | fields


def catalog(upstream, *webhooks, **tenant):
    content = file_with(upstream, webhooks=list(webhooks), tenants=[{"name": "acme", "keys": ["k"]} | tenant])
    content["models"][0]["price"] = A_DOLLAR_EACH
    return content


def on(redis):
    return SECRET | {"WARMGATE_REDIS_URL": redis.url}


def budget(usd, **fields):
    return {"usd": usd, "period": "total"} | fields


async def until_delivered(gateway, count, name="billing"):
    async def reached():
        rows = (await done(gateway, "GET", f"/webhooks/{name}/deliveries"))["data"]
        assert [row["state"] for row in rows] == ["delivered"] * count
        return rows

    return await eventually(reached)


async def test_each_event_is_sent_once_by_two_replicas(gateways, upstreams, receiver, chat_service):
    upstream, soon = upstreams("vllm"), (datetime.now(UTC) + timedelta(days=3)).isoformat()
    tenant = {
        "budget": budget(10, alert_at=[0.1, 0.2, 0.9]),
        "members": [{"name": "ann", "budget": budget(2.1)}],
        "keys": [
            {"key": "ann", "name": "<!channel>", "member": "ann", "budget": budget(2, enforce=False, alert_at=1)},
            {"key": "k", "name": "ci", "expires_at": soon},
        ],
    }
    slack = {"name": "slack", "url": chat_service.url, "events": "budget.threshold", "tenants": "acme"}
    replicas = gateways.replicas(2, catalog(upstream, signed(receiver), slack, **tenant))
    assert [(await chat(replica, "ann")).status for replica in replicas] == [200, 200]

    async def both_refuse():
        return {(await chat(replica, "ann")).code for replica in replicas} == {(429, "insufficient_quota")}

    await eventually(both_refuse)
    upstream.always = fail(401)
    for replica in replicas:
        assert (await chat(replica, "k")).status == 502

    rows = await until_delivered(replicas[0], 7)
    await until_delivered(replicas[1], 4, "slack")
    assert sorted(event["id"] for event in receiver.accepted) == sorted(row["id"] for row in rows)
    marks = [event["data"] for event in receiver.of_type("budget.threshold")]
    assert {(mark["member"], mark["key_name"], mark["threshold"]) for mark in marks} == {
        (None, None, 0.1),
        (None, None, 0.2),
        ("ann", None, 0.8),
        ("ann", "<!channel>", 1),
    }
    (exhausted,), (expiring,), (dead,) = (
        [event["data"] for event in receiver.of_type(name)]
        for name in ("budget.exhausted", "key.expiring", "upstream_key.failed")
    )
    assert (exhausted["member"], exhausted["spent_usd"], exhausted["limit_usd"]) == ("ann", 2, 2.1)
    assert (expiring["key_name"], expiring["within_days"]) == ("ci", 7)
    assert (dead["endpoint"], dead["reason"], dead["status"]) == ("filed/e0", "auth", 401)
    assert "key `&lt;!channel&gt;` of member `ann`" in json.dumps(chat_service.accepted)

    async def counted():
        pages = [await replica.metrics() for replica in replicas]
        return sum(page.sum("warmgate_webhook_deliveries_total", result="delivered") for page in pages) == 11

    await eventually(counted)


async def test_another_replica_delivers_what_a_dead_one_could_not(gateways, upstreams, receiver):
    content = catalog(upstreams("vllm"), signed(receiver), budget=budget(2, alert_at=0.5))
    first = gateways(content)
    receiver.answer(503)
    await chat(first, "k")

    async def tried():
        return any(row["attempts"] for row in (await done(first, "GET", "/webhooks/billing/deliveries"))["data"])

    await eventually(tried)
    first.kill()
    receiver.answer(200)
    second = gateways(content, env={"WARMGATE_REDIS_PREFIX": first.env["WARMGATE_REDIS_PREFIX"]})
    await eventually(lambda: receiver.accepted, timeout=50)  # it may have died with a lease on its second attempt
    (row,) = await until_delivered(second, 1)
    assert {event["id"] for event in receiver.attempts} == {row["id"]} and row["attempts"] > 1


@pytest.mark.parametrize("is_stored", [True, False])
async def test_an_emptied_redis_is_one_event(own_redis, gateways, upstreams, receiver, is_stored):
    content = catalog(upstreams("vllm"), *([] if is_stored else [signed(receiver)]))
    replicas = gateways.replicas(2, content, env=on(own_redis))
    if is_stored:
        await done(replicas[0], "PUT", "/webhooks/billing", signed(receiver))
        await done(replicas[1], "GET", "/webhooks/billing")
    await eventually(lambda: own_redis.call("KEYS", "*{webhooks}:d1:mark"))
    own_redis.call("FLUSHALL")
    await until_delivered(replicas[1], 1)
    (event,) = receiver.accepted
    assert (event["type"], event["data"]) == ("redis.data_lost", {"catalog_lost": is_stored})


async def test_a_gateway_without_redis_sends_them_too(gateways, upstreams, receiver):
    content = catalog(upstreams("vllm"), signed(receiver), budget=budget(1, alert_at=[]))
    gateway = gateways(content, env={"WARMGATE_REDIS_URL": IN_PROCESS})
    await until_status(gateway, 429, "k")
    assert [row["type"] for row in await until_delivered(gateway, 1)] == ["budget.exhausted"]


async def test_a_stored_webhook_is_edited_and_tested_and_its_secrets_never_show(own_redis, gateways, receiver):
    filed = {"webhooks": [f"http://127.0.0.1:1/{TOKEN}"]}
    gateway, path = gateways(filed, env=on(own_redis)), "/webhooks/billing"
    assert refusal(await call(gateway, "PUT", path, signed(receiver, secret="short"))) == (400, "secret")
    shown = await done(gateway, "PUT", path, signed(receiver))
    assert shown["url"].startswith(f"{receiver.origin}/redacted.") and shown["secret"].startswith("redacted.")
    moved = shown | {"url": shown["url"].replace(receiver.origin, "http://127.0.0.1:1")}
    assert refusal(await call(gateway, "PUT", path, moved)) == (400, "url")
    await done(gateway, "PUT", path, shown | {"events": ["key.*"]})

    exported = await done(gateway, "GET", "/export")
    await done(gateway, "POST", "/import", exported)
    assert command(gateway, "webhooks", "test", "billing").returncode == 0
    assert (receiver.paths, receiver.accepted[0]["type"]) == (
        [receiver.url.removeprefix(receiver.origin)],
        "webhook.test",
    )
    receiver.answer(500)
    failed = command(gateway, "webhooks", "test", "billing")
    assert failed.returncode == 1 and "answered 500" in failed.stdout
    history = command(gateway, "webhooks", "deliveries", "billing").stdout
    assert history.index("failed") < history.index("delivered")

    replies = [await done(gateway, "GET", route) for route in ("/webhooks", "/audit", "/status")]
    assert [row["name"] for row in replies[0]["data"]] == ["127.0.0.1", "billing"]
    (objects,) = own_redis.call("KEYS", "*d1:objects")
    seen = str([replies, exported, history, gateway.logs(), own_redis.call("HGETALL", objects)])
    assert TOKEN not in seen and SIGNING_SECRET.removeprefix("whsec_") not in seen

    await done(gateway, "DELETE", path)
    assert (await call(gateway, "POST", f"{path}/test")).status == 404
    assert "webhooks" not in await done(gateway, "GET", "/export")
