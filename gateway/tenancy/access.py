"""From a request's headers to a caller."""

import ipaddress
import time
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from gateway.catalog.live import LiveCatalog
from gateway.catalog.schema import hash_key
from gateway.catalog.snapshot import Caller
from gateway.errors import GatewayError
from providers.formats.registry import KEY_HEADERS

OTHER_KEY_HEADERS = ("x-api-key", "api-key", *KEY_HEADERS)


def presented_keys(headers: Mapping[str, str]) -> list[str]:
    """Some SDKs send a placeholder in one header and the key in another."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    keys = (token if scheme.lower() == "bearer" else "", *map(headers.get, OTHER_KEY_HEADERS))
    return [key.strip() for key in keys if key]


class Access:
    def __init__(self, catalog: LiveCatalog, *, anonymous: bool, allowed_hosts: Iterable[str]) -> None:
        self._catalog, self._anonymous = catalog, anonymous
        self.origins: frozenset[str] = frozenset()  # named for CORS
        self._hosts = {"localhost", "127.0.0.1", "::1", *(_hostname(host) for host in allowed_hosts)} - {""}

    @property
    def is_open(self) -> bool:
        return self._anonymous and self._catalog.never_had_tenants

    def authenticate(self, headers: Mapping[str, str]) -> Caller:
        snapshot = self._catalog.snapshot
        if self.is_open:
            self._check_site(headers)
            return snapshot.anonymous
        keys = presented_keys(headers)
        for key in keys:
            if caller := snapshot.callers.get(hash_key(key)):
                if caller.expires_at is not None and caller.expires_at <= time.time():
                    raise GatewayError("invalid_api_key", "This API key has expired.")
                if caller.member and caller.member.spec.disabled:
                    raise GatewayError("invalid_api_key", "This API key belongs to a member who is disabled.")
                return caller
        if not keys:
            raise GatewayError("invalid_api_key", "No API key was sent. Send one as 'Authorization: Bearer <key>'.")
        raise GatewayError("invalid_api_key", "This API key is not valid.")

    async def reconsider(self, headers: Mapping[str, str]) -> Caller:
        """For a caller that `authenticate` has refused."""
        return self.authenticate(headers)

    def _check_site(self, headers: Mapping[str, str]) -> None:
        """With no key to ask for, only this keeps a web page in the user's browser from spending upstream keys."""
        host = headers.get("host", "localhost")
        if (name := _hostname(host)) not in self._hosts and not _is_address(name):  # DNS rebinding needs a name
            raise _foreign("Host")
        origin = headers.get("origin")
        if origin is None or origin in self.origins:
            return
        if origin.partition("://")[2] != host and _hostname(origin) not in self._hosts:
            raise _foreign("Origin")


def _foreign(header: str) -> GatewayError:
    message = f"This gateway has no keys, so it refuses a {header} that it does not know. Name it with --allowed-host."
    return GatewayError("forbidden", message)


def _hostname(text: str) -> str:
    try:
        return urlsplit(text if "://" in text else f"//{text}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
