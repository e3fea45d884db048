import pytest

from gateway.api.read_request import keys_in_head, surface_of
from gateway.errors import GatewayError
from gateway.tenancy.access import presented_keys


@pytest.mark.parametrize(
    ("method", "route", "words"),
    [
        ("GET", "chat/completions", "takes only POST"),
        ("PUT", "responses/resp_1", "no such route"),
        ("GET", "moderations", "no such route"),
    ],
)
def test_a_wrong_method_is_named_only_where_post_is_the_one_right_method(method, route, words):
    with pytest.raises(GatewayError, match=words):
        surface_of(method, route)


@pytest.mark.parametrize(
    ("target", "line"),
    [
        ("/v1/responses", "Authorization: Bearer Dummy-1"),
        ("/v1/messages", "X-Api-Key:Dummy-1 "),
        ("/openai/v1/responses?api-version=1", "api-key: Dummy-1"),
        ("/v1beta/models/m:generateContent", "x-goog-api-key: Dummy-1"),
        ("/v1beta/models/m:generateContent?key=Dummy-1&alt=sse", "accept: */*"),
        ("/v1beta/models/m:generateContent?alt=sse&key=Dummy-1", "user-agent: \xc4\xff"),
    ],
)
def test_the_key_is_found_in_a_head_that_is_not_parsed(target, line):
    data = f"POST {target} HTTP/1.1\r\nhost: localhost\r\n{line}\r\n\r\n\nx-api-key: of the body\r"
    assert presented_keys(keys_in_head(data.encode("latin-1"))) == ["Dummy-1"]
