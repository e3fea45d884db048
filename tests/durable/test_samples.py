"""Every release opens the durable data of every earlier one."""

import json

import pytest

from tests.durable import sample as samples
from tests.durable.sample import RESPONSE, Responder, ask, call
from tests.support.gateways import Gateway
from tests.support.pools import UPSTREAM_KEY

ACCESS = {"acme": 200, "other": 200, "revoked": 401, "deleted": 401, "viewer": 401}


@pytest.fixture
def upstream():
    with Responder() as upstream:
        yield upstream


@pytest.fixture(params=sorted(samples.FOLDER.glob("*.json")), ids=lambda path: path.stem)
def sample(request, upstream):
    return samples.moved(json.loads(request.param.read_text()), upstream.origin)


def shaped_like(now, then):
    """`now`, without the fields that later releases have added."""
    if type(now) is type(then) is dict:
        return {name: shaped_like(value, then[name]) for name, value in now.items() if name in then}
    if type(now) is type(then) is list and len(now) == len(then):
        return list(map(shaped_like, now, then))
    return now


def test_a_sample_opens_whole(sample, upstream, tmp_path):
    samples.install(sample, tmp_path / "data")
    keys = sample["keys"]
    with Gateway(tmp_path, env=samples.EMBEDDED) as gateway:
        status = call(gateway, keys["admin"], "GET", "/admin/v1/status").json()
        assert (status["store"], status["faults"]) == ("ok", [])
        for path, then in sample["reports"].items():
            now = call(gateway, keys["viewer"], "GET", f"/admin/v1{path}").json()
            then = {name: value for name, value in then.items() if name != "from"}
            assert shaped_like(now, then) == then, path
        assert call(gateway, keys["admin"], "GET", "/admin/v1/usage").json()["totals"]["requests"] == 6
        assert not list(tmp_path.glob("data/usage-*/*"))

        continued = {name: ask(gateway, keys[name], previous_response_id=RESPONSE["id"]) for name in ("acme", "other")}
        assert (continued["acme"].status_code, continued["other"].status_code) == (200, 404)
        assert upstream.last.key == UPSTREAM_KEY
        assert {name: ask(gateway, keys[name]).status_code for name in ACCESS} == ACCESS
        assert ask(gateway, keys["spent"], max_output_tokens=20).json()["error"]["code"] == "insufficient_quota"
        assert call(gateway, keys["viewer"], "PUT", "/admin/v1/tenants/new", {}).status_code == 403
        assert call(gateway, keys["admin"], "PUT", "/admin/v1/tenants/new", {}).status_code == 201


def test_its_data_directory_alone_restores_the_catalog(sample, tmp_path):
    samples.install(sample, tmp_path / "data", with_redis=False)
    keys = sample["keys"]
    with Gateway(tmp_path, env=samples.EMBEDDED) as gateway:
        assert call(gateway, keys["admin"], "POST", "/admin/v1/restore", {}).json()["store"] == "ok"
        assert {name: ask(gateway, keys[name]).status_code for name in ACCESS} == ACCESS
