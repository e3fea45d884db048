import contextlib

import pytest

pytest.register_assert_rewrite("tests.faults.rig")

from tests.faults.rig import LEASE, UpstreamProcess, catalog  # noqa: E402
from tests.support.gateways import USUAL_TIMEOUT  # noqa: E402


@pytest.fixture(scope="session")
def origin(tmp_path_factory):
    """An upstream that never fails. Several endpoints may name it."""
    upstream = UpstreamProcess(tmp_path_factory.mktemp("upstream")).start()
    upstream.wait_ready()
    yield upstream.origin
    upstream.kill()


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack, own_redis, gateways, origin):
    """`start(url)` starts replicas on that Redis. They stop before `own_redis`, and whatever is on `stack`."""

    def start(url, count=2, *, origins=(origin,) * 4, env=None, **terms):
        env = {"WARMGATE_REDIS_URL": url, "WARMGATE_REDIS_PREFIX": "test:", "WARMGATE_LEASE_TTL": LEASE} | (env or {})
        return gateways.replicas(count, catalog(origins, **terms), env=USUAL_TIMEOUT | env)

    return start
