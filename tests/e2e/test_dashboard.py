"""The dashboard and the manual name the metrics that a gateway has."""

import json
import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import scripts
from tests.support.pools import prose, provider, user
from tests.support.processes import eventually

ROOT = Path(__file__).parents[2]
CATALOG = {"tenants": [{"name": "acme", "keys": ["dummy-key-of-acme-0123456789"], "budget": {"usd": 100}}]}
NAME = re.compile(r"warmgate_\w+")


async def declared(gateway):
    """Every metric's samples' names, whether or not it has a sample yet, with the labels that have been seen."""
    found = {}
    for family in text_string_to_metric_families((await gateway.metrics()).text):
        suffixes = {"counter": ["_total"], "histogram": ["", "_bucket"]}.get(family.type, [""])
        labels = {label for sample in family.samples for label in sample.labels}
        found |= {family.name + suffix: labels if family.samples else None for suffix in suffixes}
    return found


@pytest.mark.pool(provider(endpoints=2), mode="fixed_order", price={"input": 1, "output": 1})
async def test_the_dashboard_uses_only_metrics_and_labels_that_exist(pool):
    pool.upstream.script(scripts.fail(503))
    assert (await pool.chat([user(prose())], stream=True)).status == 200

    async def diagnosed():
        return (await pool.gateway.metrics()).sum("warmgate_cache_results_total", result="first_seen")

    await eventually(diagnosed, "the diagnosis")
    metrics = await declared(pool.gateway)
    dashboard = json.loads((ROOT / "config/grafana/warmgate.json").read_text())
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        query = target["expr"]
        used = set(re.findall(r"(\w+)=", query) + re.findall(r"\{\{(\w+)", target["legendFormat"]))
        used |= {label for group in re.findall(r"by \((.*?)\)", query) for label in group.split(", ")}
        names = NAME.findall(query)
        assert names and set(names) <= metrics.keys(), query
        assert all(metrics[name] is None or used <= metrics[name] for name in names), query


@pytest.mark.pool(price={"input": 1, "output": 1})
async def test_the_manual_lists_every_metric(pool):
    listed = set(NAME.findall((ROOT / "docs/observability.md").read_text()))
    names = {name for name in await declared(pool.gateway) if NAME.match(name) and not name.endswith("_bucket")}
    assert names - listed == set(), "add these to docs/observability.md"
