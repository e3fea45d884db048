"""Authentication while the store is unread: a key that this replica does not know may still be good."""

from collections.abc import Iterable, Mapping

from gateway.catalog.snapshot import Caller
from gateway.control.follower import Follower
from gateway.errors import GatewayError
from gateway.tenancy.access import Access, presented_keys


class StoreAccess(Access):
    def __init__(self, follower: Follower, *, anonymous: bool, allowed_hosts: Iterable[str]) -> None:
        super().__init__(follower.live, anonymous=anonymous, allowed_hosts=allowed_hosts)
        self._follower = follower

    def authenticate(self, headers: Mapping[str, str]) -> Caller:
        try:
            return super().authenticate(headers)
        except GatewayError:
            live = self._follower.live
            may_be_open = self._anonymous and not live.had_tenants
            if not live.store_read and (may_be_open or (presented_keys(headers) and not self._follower.from_copy)):
                message = "This replica has not been able to read its tenants from Redis yet."
                raise GatewayError("not_ready", message, retry_after=1) from None
            raise
