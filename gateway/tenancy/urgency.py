"""How urgent a request is: its tenant's urgency, or a lower one that it asks for."""

import re

from gateway.catalog.snapshot import Caller
from gateway.errors import bad_request

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,9}")


def urgency_of(caller: Caller, header: str | None) -> int:
    allowed = caller.tenant.spec.urgency
    if header is None:
        return allowed
    if not _WHOLE_NUMBER.fullmatch(header := header.strip()):
        raise bad_request("x-warmgate-urgency must be a whole number, such as 0 or -1.")
    return min(allowed, int(header))
