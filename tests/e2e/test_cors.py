import pytest

from tests.support.pools import Pool
from tests.support.scripts import fail

APP, OTHER = "https://app.test", "https://other.test"
ENV = {"WARMGATE_CORS_ORIGIN": f"{APP}, http://dev.test:3000"}
ALLOW = "access-control-allow-origin"


def preflight(gateway, path, origin):
    asks = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,x-stainless-os"}
    return gateway.request("OPTIONS", path, key=None, headers={"origin": origin} | asks)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/usage"])
async def test_a_preflight_needs_no_key(pool, path):
    allowed = await preflight(pool.gateway, path, APP)
    assert (allowed.status, allowed.headers[ALLOW]) == (204, APP)
    assert allowed.headers["access-control-allow-headers"] == "authorization,x-stainless-os"
    assert "access-control-allow-credentials" not in allowed.headers


async def test_replies_streams_and_errors_can_be_read(pool):
    pool.upstream.script(None, None, fail(500))
    replies = [await pool.chat(stream=streamed, headers={"origin": APP}) for streamed in (False, True, False)]
    assert [reply.status for reply in replies] == [200, 200, 502]
    for reply in replies:
        assert (reply.headers[ALLOW], reply.headers["vary"]) == (APP, "Origin")
        assert {"x-request-id", "x-warmgate-endpoint"} <= set(
            reply.headers["access-control-expose-headers"].split(", ")
        )


@pytest.mark.parametrize("origin", [OTHER, "http://app.test", "https://app.test:8443", "null"])
async def test_other_origins_get_nothing(pool, origin):
    for reply in (await preflight(pool.gateway, "/v1/models", origin), await pool.chat(headers={"origin": origin})):
        assert reply.code == (403, "forbidden") and ALLOW not in reply.headers


@pytest.mark.parametrize("path", ["/admin/v1/load", "/%61dmin/v1/load", "/metrics", "/router/v1/select", "/console"])
async def test_the_admin_keys_routes_are_never_shared(pool, path):
    assert ALLOW not in (await preflight(pool.gateway, path, APP)).headers
    assert ALLOW not in (await pool.gateway.admin("GET", path, headers={"origin": APP})).headers


async def test_a_wildcard_serves_keys_from_anywhere_but_does_not_open_the_anonymous_mode(gateways):
    pool = Pool("chat")
    with pool.upstream:
        pool.replicas = [gateway := gateways(pool.catalog(), flags=["--cors-origin", "*"])]
        assert (await pool.chat(headers={"origin": OTHER})).code == (403, "forbidden")
        assert (await gateway.admin("PUT", "/admin/v1/tenants/acme", {})).status < 300
        key = (await gateway.admin("POST", "/admin/v1/tenants/acme/keys", {})).json["key"]
        reply = await pool.chat(headers={"origin": OTHER}, key=key)
        assert (reply.status, reply.headers[ALLOW]) == (200, "*")
