import pytest

from gateway.errors import GatewayError
from gateway.tenancy.urgency import urgency_of
from tests.support.requests import snapshot_of


@pytest.fixture
def caller():
    (caller,) = snapshot_of({"tenants": [{"name": "acme", "keys": ["dummy-key"], "urgency": 2}]}).callers.values()
    return caller


@pytest.mark.parametrize(("header", "urgency"), [(None, 2), ("1", 1), (" -5 ", -5), ("+2", 2), ("9", 2)])
def test_a_request_is_never_more_urgent_than_its_tenant(caller, header, urgency):
    assert urgency_of(caller, header) == urgency


@pytest.mark.parametrize("header", ["", "high", "1.5", "1_0", "1,2", "\u0663", "9" * 5000])
def test_a_malformed_urgency_is_refused(caller, header):
    with pytest.raises(GatewayError) as refusal:
        urgency_of(caller, header)
    assert refusal.value.status == 400
