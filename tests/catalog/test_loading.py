import codecs
import hashlib

import pytest

from gateway.catalog.loading import load_file
from gateway.catalog.patterns import Patterns
from gateway.catalog.problems import CatalogError

SECRET = "sk-dummy-secret-0123"
TEXT = """\
providers:
  - name: fleet
    type: vllm
    timeouts: {idle: 120}
    endpoints:
      - name: w1
        url: http://localhost:8000/v1
        api_key: ${KEY}
        max_concurrency: 64
models:
  - name: chat
    mode: cache_affinity
    price: {input: 0.30, output: 1.20}
    targets:
      - provider: fleet
tenants:
  - name: acme
    keys: [team-key]
    models: ["*"]
"""


@pytest.fixture
def load(tmp_path):
    def load(content, **variables):
        path = tmp_path / "warmgate.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_file(path, {"KEY": SECRET} | variables).catalog

    return load


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "  \n").rstrip(),
        "---\n# a comment with ${UNSET}\n" + TEXT,
        TEXT.replace("vllm", "VLLM").replace("cache_affinity", "Cache-Affinity"),
        TEXT.replace("64", '"64"').replace("0.30", '"$0.3"'),
        TEXT.replace("120", "2m"),
        TEXT.replace("${KEY}", '" ${KEY} "'),
        TEXT.replace("64", "${LIMIT:-64}"),
        TEXT.replace("[team-key]", "team-key"),
        TEXT.replace("[team-key]", f"[{{sha256: {hashlib.sha256(b'team-key').hexdigest()}}}]"),
        TEXT.replace("    type: vllm\n", "    type: vllm\n    priority:\n"),
        "x-common: &common {type: vllm}\n" + TEXT.replace("    type: vllm\n", "    <<: *common\n"),
    ],
    ids=lambda _: "",
)
def test_a_file_as_people_save_it_loads_the_same(load, saved):
    assert load(saved) == load(TEXT)


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("max_concurrency", "max_concurency", 9, "did you mean 'max_concurrency'"),
        ("vllm", "vlm", 3, "did you mean 'vllm'"),
        ("${KEY}", "${OTHER}", 8, "OTHER is not set"),
        ("${KEY}", "$KEY", 8, "write it as ${NAME}"),
        ("${KEY}", "${KEY", 8, "write it as ${NAME}"),
        ("[team-key]", "[os.environ/KEY]", 18, "write it as ${NAME}"),
        ("${KEY}", "${EMPTY}", 8, "EMPTY is empty"),
        ("${KEY}", f"\u201c{SECRET}\u201d", 8, "curly quotes"),
        ("${KEY}", f"[{SECRET}]", 8, "should be text"),
        ("${KEY}", f"{SECRET}: x", 8, "not valid YAML"),
        ("http://localhost:8000/v1", f"localhost:8000/?key={SECRET}", 7, "starts with http://"),
        ("        url: http://localhost:8000/v1\n", "", 6, "url: is required"),
        ("64", "0", 9, "greater than or equal to 1"),
        ("64", "true", 9, "should be a number"),
        ("64", "1,000", 9, "whole number"),
        ("0.30", "'0,30'", 13, "point for decimals"),
        ("120", "soon", 4, "duration"),
        ("name: w1", "name: a/b", 6, "cannot hold '/'"),
        ("provider: fleet", "provider: flet", 15, "did you mean 'fleet'"),
        ("    type: vllm", "\ttype: vllm", 3, "tabs"),
        ("    type: vllm", "\u00a0\u00a0  type: vllm", 3, "non-breaking"),
        ("    type: vllm\n", "    type: vllm\n    type: openai\n", 4, "given twice"),
        ("[team-key]", "[team-key, team-key]", 18, "already in use"),
        ("[team-key]", "[${KEY}]", 18, "put quotes around"),
        ("[team-key]", '[" "]', 18, "cannot be empty"),
        (' ["*"]', "", 19, "models"),
    ],
)
def test_a_fault_is_given_with_its_line_and_without_any_secret(load, old, new, line, words):
    with pytest.raises(CatalogError) as caught:
        load(TEXT.replace(old, new), EMPTY="")
    assert f"line {line}: " in str(caught.value) and words in str(caught.value)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    "content", ["", "- a\n", "a: &a [*a]\n", b"name: caf\xe9\n", "providers: " + "[" * 200 + "]" * 200]
)
def test_what_is_not_a_catalog_is_refused(load, content):
    with pytest.raises(CatalogError, match=r"warmgate\.yaml: "):
        load(content)


def test_text_that_looks_like_a_number_or_a_date_keeps_its_spelling(load):
    text = TEXT.replace("${KEY}", "00123\n        api_version: 2024-10-21").replace("name: chat", "name: 3.10")
    catalog = load(text.replace("acme", "no"))
    endpoint = catalog.providers[0].endpoints[0]
    assert (endpoint.api_key, endpoint.api_version) == ("00123", "2024-10-21")
    assert (catalog.models[0].name, catalog.tenants[0].name) == ("3.10", "no")


def test_a_variables_value_is_never_read_as_yaml(load):
    assert load(TEXT, KEY="a: [b] #${KEY}").providers[0].endpoints[0].api_key == "a: [b] #${KEY}"


def test_a_budget_on_a_model_with_no_price_is_an_error(load):
    text = TEXT + "    budget: {usd: 5}\n"
    assert load(text).tenants[0].budget[0].usd == 5
    with pytest.raises(CatalogError, match=r"line 19: .*'chat', which has no price"):
        load(text.replace("    price: {input: 0.30, output: 1.20}\n", ""))


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        ("gpt-*", "gpt-4o", True),
        ("gpt-*", "x-gpt-4", False),
        ("a*b*a", "aba", True),
        ("ab*ba", "aba", False),
        ("a?", "ab", False),
    ],
)
def test_patterns(pattern, name, matches):
    assert (name in Patterns([pattern])) is matches
