"""Who may call, which models they see, and how a name finds its model."""

import hashlib
from types import SimpleNamespace

import openai
import pytest

from tests.support.pools import follow_up, prose, user
from tests.support.upstream import MODEL

ACME, ACME_SPARE, NARROW, LOCAL = (f"dummy-key-{name}" for name in ("acme", "spare", "narrow", "local"))


@pytest.fixture(scope="module")
def site(module_gateways, module_upstreams):
    own = module_upstreams("vllm", models=[MODEL, "Qwen/Qwen3-32B"])
    hosted = module_upstreams(models=[MODEL, "gpt-a", "gpt-b", "gpt-exact", "unlisted"])
    catalog = {
        "providers": [
            {"name": "own", "type": "vllm", "endpoints": [{"name": "w1", "url": own.url}]},
            {"name": "hosted", "type": "openai", "priority": -1, "endpoints": [{"name": "api", "url": hosted.url}]},
        ],
        "models": [
            {"name": "chat", "aliases": ["default"], "targets": [{"provider": "own", "model": MODEL}]},
            {"name": "gpt-*", "targets": [{"provider": "hosted"}]},
            {"name": "gpt-exact", "targets": [{"provider": "own", "model": MODEL}]},
            {"name": "Qwen/Qwen3-32B", "targets": [{"provider": "own"}]},
            {"name": "both", "targets": [{"provider": name, "model": MODEL} for name in ("hosted", "own")]},
        ],
        "tenants": [
            {"name": "acme", "keys": ["${ACME_KEY}", {"sha256": hashlib.sha256(ACME_SPARE.encode()).hexdigest()}]},
            {"name": "narrow", "keys": [NARROW], "models": ["chat", "gpt-a*"]},
            {"name": "local", "keys": [LOCAL], "providers": ["own"]},
        ],
    }
    gateway = module_gateways(catalog, env={"ACME_KEY": ACME}, key=ACME)

    async def chat(model="chat", messages=None, fields=None, **options):
        body = {"model": model, "messages": messages or [user(prose(80))]} | (fields or {})
        return await gateway.post("/v1/chat/completions", body, **options)

    return SimpleNamespace(
        gateway=gateway, own=own, hosted=hosted, chat=chat, sent=lambda: len(own.requests) + len(hosted.requests)
    )


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": f"Bearer {ACME}"},
        {"authorization": f"bearer {ACME}"},
        {"authorization": f"Bearer {ACME_SPARE}"},
        {"x-api-key": ACME},
        {"api-key": ACME},
    ],
)
async def test_a_key_is_accepted_in_any_usual_header(site, headers):
    assert (await site.chat(key=None, headers=headers)).status == 200


@pytest.mark.parametrize(
    "key", [None, "dummy-key-wrong", ACME + "x", ACME[:-1], "clé", hashlib.sha256(ACME_SPARE.encode()).hexdigest()]
)
async def test_any_other_key_is_refused(site, key):
    before = site.sent()
    for reply in (await site.chat(key=key), await site.gateway.get("/v1/models", key=key)):
        assert reply.code == (401, "invalid_api_key")
        assert not key or key.encode() not in reply.body
    assert site.sent() == before


async def test_the_sdk_raises_its_own_errors(site):
    for key, model, error in [
        ("dummy-key-wrong", "chat", openai.AuthenticationError),
        (NARROW, "both", openai.PermissionDeniedError),
        (ACME, "absent", openai.NotFoundError),
    ]:
        with pytest.raises(error):
            await site.gateway.openai(key).chat.completions.create(model=model, messages=[user("Hi")])


@pytest.mark.parametrize("path", ["/metrics", "/admin/v1/load"])
@pytest.mark.parametrize("key", [None, ACME])
async def test_only_the_admin_key_opens_admin_routes(site, path, key):
    assert (await site.gateway.get(path, key=key)).code == (401, "invalid_api_key")


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
async def test_probes_need_no_key(site, path):
    assert (await site.gateway.get(path, key=None)).status == 200


@pytest.mark.parametrize(
    ("asked", "upstream", "sent"),
    [
        ("chat", "own", MODEL),
        ("default", "own", MODEL),
        ("gpt-b", "hosted", "gpt-b"),
        ("gpt-exact", "own", MODEL),
        ("Qwen/Qwen3-32B", "own", "Qwen/Qwen3-32B"),
    ],
)
async def test_names_aliases_and_patterns(site, asked, upstream, sent):
    assert (await site.chat(asked)).endpoint.startswith(f"{upstream}/")
    assert getattr(site, upstream).last.model == sent


async def test_an_unknown_name_under_a_pattern_is_not_found_and_harms_nobody(site):
    assert (await site.chat("gpt-typo")).code == (404, "model_not_found")
    assert (await site.chat("both")).endpoint == "hosted/api"


async def test_a_tenant_keeps_to_its_models(site):
    assert [(await site.chat(name, key=NARROW)).status for name in ("chat", "gpt-a")] == [200, 200]
    before = site.sent()
    for name in ("both", "gpt-b", "gpt-exact"):
        assert (await site.chat(name, key=NARROW)).code == (403, "model_not_allowed")
    for path in ("/v1/embeddings", "/v1/moderations", "/openai/deployments/both/embeddings"):
        reply = await site.gateway.post(path, {"model": "both", "input": "a"}, key=NARROW)
        assert reply.code == (403, "model_not_allowed")
    assert site.sent() == before


async def test_a_tenant_keeps_to_its_providers(site):
    assert (await site.chat("both")).endpoint == "hosted/api"
    assert (await site.chat("both", key=LOCAL)).endpoint == "own/w1"
    assert (await site.chat("gpt-a", key=LOCAL)).code == (403, "model_not_allowed")
    await site.chat("both", key=LOCAL, headers={"x-warmgate-pin": "hosted/api"}, fields={"user": "local"})
    assert not [seen for seen in site.hosted.requests if seen.body.get("user") == "local"]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (ACME, ["Qwen/Qwen3-32B", "both", "chat", "gpt-a", "gpt-b", "gpt-exact"]),
        (NARROW, ["chat", "gpt-a"]),
        (LOCAL, ["Qwen/Qwen3-32B", "both", "chat", "gpt-exact"]),
    ],
)
async def test_the_model_list_is_the_tenants_own_with_patterns_expanded(site, key, expected):
    listed = [model.id async for model in site.gateway.openai(key).models.list()]
    assert sorted(name for name in listed if name != "default") == expected


async def test_one_model_is_shown_only_to_those_who_may_use_it(site):
    assert (await site.gateway.openai().models.retrieve("Qwen/Qwen3-32B")).id == "Qwen/Qwen3-32B"
    assert (await site.gateway.get("/v1/models/Qwen/Qwen3-32B")).json["id"] == "Qwen/Qwen3-32B"
    assert (await site.gateway.get("/v1/models/both", key=NARROW)).status in (403, 404)


async def test_affinity_is_scoped_by_tenant_and_model(site):
    first, session = [user(prose())], {"session_id": prose(8)}
    assert (await site.chat("chat", first, session)).affinity == "none"
    assert (await site.chat("chat", follow_up(first), session, key=NARROW)).affinity == "none"
    assert (await site.chat("Qwen/Qwen3-32B", follow_up(first), session)).affinity == "none"
    assert (await site.chat("default", follow_up(first), session, key=ACME_SPARE)).affinity == "session"


async def test_names_under_one_pattern_share_no_affinity(site):
    first = [user(prose())]
    assert [(await site.chat(name, first)).affinity for name in ("gpt-a", "gpt-b", "gpt-a")] == [
        "none",
        "none",
        "prefix",
    ]
