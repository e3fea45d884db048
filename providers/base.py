"""What every provider type has: an address, a way to authenticate, and defaults."""

import base64
import re
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import parse_qsl, unquote, urlsplit

_VERSION = re.compile(r"/v\d+[a-z0-9]*(/|$)")
_PASTED_ROUTE = re.compile(r"/(chat/completions|completions|embeddings|models|responses|messages)$")
_KEY_LIKE = re.compile(r"sk-.{4,}|(?=.*\d)[\w-]{20,}")
_MIN_SECRET = 6  # masking a shorter value would mangle ordinary words


class Site:
    """One endpoint of a provider type. This base speaks OpenAI's format in OpenAI's way."""

    hosted: ClassVar[bool] = False
    default_url: ClassVar[str | None] = None
    cache_ttl: ClassVar[float] = 3600  # seconds that an unused prompt is expected to stay cached
    formats: ClassVar[tuple[str, ...]] = ("chat",)  # the conversational formats spoken natively, best first

    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        api_version: str | None = None,
        region: str | None = None,
    ) -> None:
        parts = urlsplit(url)
        self.api_version = api_version
        self.region = region
        self.origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self.query = parts.query
        self.base = self.origin + self.base_path(_PASTED_ROUTE.sub("", parts.path.rstrip("/")))
        self._headers = {name.lower(): value for name, value in (headers or {}).items()}
        in_url = [
            unquote(parts.password or parts.username or ""),
            *(value for name, value in parse_qsl(parts.query) if name != "api-version"),
            *(pair.partition("=")[2] for pair in parts.query.split("&") if not pair.startswith("api-version=")),
            *(segment for segment in parts.path.split("/") if _KEY_LIKE.fullmatch(segment)),
        ]
        if parts.username:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers.setdefault("authorization", "Basic " + base64.b64encode(login.encode()).decode())
        self._secrets = [*in_url, *(value.rpartition(" ")[2] for value in self._headers.values())]

    def base_path(self, path: str) -> str:
        """The path that routes are appended to: exactly one version segment."""
        return path if _VERSION.search(path) else path + "/v1"

    def url(self, route: str, model: str) -> str:
        """`route` is as OpenAI names it, without the version: `chat/completions`."""
        return f"{self.base}/{route}?{self.query}" if self.query else f"{self.base}/{route}"

    def headers(self, api_key: str | None) -> dict[str, str]:
        return (self.key_headers(api_key) if api_key else {}) | self._headers

    def key_headers(self, api_key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {api_key}"}

    def redact(self, text: str, api_key: str | None = None) -> str:
        """`text` without this endpoint's credentials, wherever they were configured."""
        for secret in sorted([*self._secrets, api_key or ""], key=len, reverse=True):
            if len(secret) >= _MIN_SECRET:
                text = text.replace(secret, "***")
        return text
