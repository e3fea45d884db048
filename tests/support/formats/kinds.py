"""Each kind of upstream as a provider of the catalog, for `pool` marks: `@pytest.mark.pool(speaks("gemini"))`."""

import pytest

from tests.support.formats.bedrock import BedrockUpstream
from tests.support.formats.chat import ChatUpstream
from tests.support.formats.gemini import GeminiUpstream
from tests.support.formats.messages import MessagesUpstream
from tests.support.formats.responses import ResponsesUpstream
from tests.support.pools import UPSTREAM_KEY, Pool, provider

# The provider's type, its mock, the upstream's model, and the provider's further fields.
KINDS = {
    "chat": ("openai", ChatUpstream, "gpt-5", {"formats": ["chat"]}),
    "vllm": ("vllm", ChatUpstream, "Qwen/Qwen3-32B", {"formats": ["chat"]}),
    "responses": ("openai", ResponsesUpstream, "gpt-5", {"formats": ["responses"]}),
    "messages": ("anthropic", MessagesUpstream, "claude-sonnet-4-5", {}),
    "gemini": ("gemini", GeminiUpstream, "gemini-3-pro", {}),
    "converse": ("bedrock", BedrockUpstream, "us.amazon.nova-2-lite-v1:0", {}),
    "invoke": ("bedrock", BedrockUpstream, "us.anthropic.claude-sonnet-4-5-20250929-v1:0", {}),
}


def speaks(kind, endpoints=1, *, target=None, upstream=None, **fields):
    type, mock, model, defaults = KINDS[kind]
    target = {"model": model} | (target or {})
    upstream = {"models": [target["model"]]} | (upstream or {})
    return provider(endpoints, type, target=target, upstream=upstream, **defaults | fields) | {"mock": mock}


def ladder(*kinds):
    """Providers in order of priority."""
    return [speaks(kind, priority=index) for index, kind in enumerate(kinds)]


def each_kind(kinds=tuple(KINDS), endpoints=1, **model_fields):
    """Run a test once for each `kind`, with a pool of that kind."""
    cases = [pytest.param(kind, marks=pytest.mark.pool(speaks(kind, endpoints), **model_fields)) for kind in kinds]
    return pytest.mark.parametrize("kind", cases)


class FormatPool(Pool):
    def __init__(self, *args, **model_fields):
        super().__init__(*args, **model_fields)
        self.model = self.definition["name"]

    def _endpoint(self, provider_name, spec, fields):
        keys = fields.get("api_keys", [UPSTREAM_KEY])
        name, mock = f"e{len(self.upstreams)}", spec["mock"](spec["type"], keys=keys, **spec["upstream"])
        self.upstreams.append(mock)
        self.endpoints.append(f"{provider_name}/{name}")
        return {"name": name, "url": mock.url} | ({} if "auth" in fields else {"api_keys": keys}) | fields
