"""The Lua scripts, each put together from the shared parts that it uses."""

import hashlib
from importlib.resources import files

ALL: list["Script"] = []


class Script:
    def __init__(self, *parts: str) -> None:
        folder = files(__package__) / "lua"
        self.name = parts[-1]
        self.source = b"\n".join((folder / f"{part}.lua").read_bytes() for part in ("common", *parts))
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest().encode()
        ALL.append(self)


ADMIT = Script("window", "index", "match", "holds", "spend", "admit")
LOOK_UP = Script("index", "match", "look_up")
RECORD = Script("index", "record")
SETTLE = Script("window", "holds", "spend", "settle")
RAISE_SPEND = Script("window", "holds", "spend", "raise_spend")
RENEW_HOLDS = Script("window", "holds", "renew_holds")
BALANCE = Script("window", "holds", "balance")
OWN = Script("own")
OWNERS = Script("owners")

_QUEUE = ("window", "bookings", "cooling", "pick", "queue")
BOOK = Script(*_QUEUE, "book")
POLL = Script(*_QUEUE, "poll")
NAMES = Script(*_QUEUE, "names")
PREFILL_DONE = Script("window", "bookings", "prefill_done")
FREE = Script(*_QUEUE, "free")
COOL = Script("window", "bookings", "cooling", "cool")
RECOVER = Script("window", "bookings", "cooling", "recover")
RENEW_BOOKINGS = Script("window", "bookings", "renew_bookings")
LOAD = Script(*_QUEUE, "load")

HISTORY_TURNS = Script("history_turns")
HISTORY_APPEND = Script("history_append")
HISTORY_SEARCH = Script("history_search")
HISTORY_ADD = Script("history_add")
