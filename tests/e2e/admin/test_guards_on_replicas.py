"""Guards, the response cache and webhooks, where replicas differ or Redis goes away."""

import asyncio
import itertools

from tests.support import releases
from tests.support.admin import SECRET, chat, done, file_with, until_status
from tests.support.guards import GuardService
from tests.support.processes import eventually
from tests.support.receivers import SIGNING_SECRET, Receiver

OLD_KEY, NEW_KEY = "dummy-old-secret-key", "dummy-new-secret-key"
TARGETS = {"targets": [{"provider": "filed", "model": "mock-model"}]}


def catalog(upstream, *models):
    return file_with(upstream) | {"models": [TARGETS | model for model in models]}


async def cached(gateway, text):
    reply = await chat(gateway, model="cached", text=text)
    assert reply.status == 200, reply
    return reply.headers["x-warmgate-response-cache"]


async def test_replicas_share_the_cache_and_serve_without_it_while_redis_is_away(own_redis, gateways, upstreams):
    content = catalog(upstreams("vllm"), {"name": "cached", "response_cache": {"ttl": "1h"}})
    first, second = gateways.replicas(2, content, env=SECRET | {"WARMGATE_REDIS_URL": own_redis.url})
    prompts = (f"Question {number}" for number in itertools.count())

    async def shared_prompt():
        """A new one each time, or the second replica could hit on what it wrote itself."""
        text = next(prompts)
        assert [await cached(one, text) for one in (first, second)] == ["miss", "hit"]
        return text

    text = await eventually(shared_prompt)
    assert (await second.metrics()).sum("warmgate_response_cache_total", result="hit")
    own_redis.kill()
    assert [await cached(one, text) for one in (first, second, second)] == ["miss"] * 3
    await asyncio.to_thread(own_redis.start)
    await eventually(shared_prompt)


async def test_secrets_move_to_a_new_key_and_a_wrong_key_serves_nothing_unguarded(gateways, upstreams):
    gateway = gateways(catalog(upstreams("vllm"), {"name": "*"}), env={"WARMGATE_SECRET_KEY": OLD_KEY})

    async def restart(key, fallback=""):
        await asyncio.to_thread(gateway.stop)
        gateway.env |= {"WARMGATE_SECRET_KEY": key, "WARMGATE_SECRET_KEY_FALLBACKS": fallback}
        await asyncio.to_thread(gateway.start)

    with GuardService() as service, Receiver() as receiver:
        await done(gateway, "PUT", "/models/safe", TARGETS | {"guards": [service.guard(timeout=60)]})
        await done(gateway, "PUT", "/webhooks/billing", {"url": receiver.url, "secret": SIGNING_SECRET})

        await restart(NEW_KEY)
        await until_status(gateway, 200, model="other")
        assert (await chat(gateway, model="safe")).code == (503, "guard_unavailable")

        await restart(NEW_KEY, OLD_KEY)
        assert (await done(gateway, "POST", "/reencrypt"))["reencrypted"] == ["models/safe", "webhooks/billing"]
        await restart(NEW_KEY)
        assert (await chat(gateway, model="safe")).status == 200 and len(service.events) == 1
        await done(gateway, "POST", "/webhooks/billing/test")
        assert len(receiver.of_type("webhook.test")) == 1


async def test_the_first_release_loses_no_stored_webhook_or_guard_but_applies_none(
    gateways, upstreams, tmp_path_factory
):
    source = releases.check_out(releases.FIRST_RELEASE, tmp_path_factory.mktemp("release"))
    content = catalog(upstreams("vllm"), {"name": "chat-*"})
    new = gateways(content, env=SECRET)
    old = gateways(content, env=new.env | {"PYTHONPATH": source})
    with Receiver() as receiver:
        await done(new, "PUT", "/webhooks/billing", {"url": receiver.url, "secret": SIGNING_SECRET})
        for name in ("safe", "chat-safe"):
            await done(new, "PUT", f"/models/{name}", TARGETS | {"guards": ["secrets"]})
        await done(old, "PUT", "/models/plain", TARGETS)
        faults = {fault["object"] for fault in (await done(old, "GET", "/status"))["faults"]}
        assert faults == {"webhooks/billing", "models/safe", "models/chat-safe"}
        # The second is served by the pattern, as docs/upgrading.md warns.
        assert [(await chat(old, model=name)).status for name in ("safe", "chat-safe")] == [404, 200]
        await until_status(new, 200, model="plain")
        await done(new, "POST", "/webhooks/billing/test")
        assert len(receiver.of_type("webhook.test")) == 1
