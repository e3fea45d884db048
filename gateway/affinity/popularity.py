"""How often this process has seen each widely shared prefix."""

from collections import OrderedDict

MAX_PREFIXES = 4096  # the least recently seen is forgotten


class Popularity:
    def __init__(self) -> None:
        self._uses: OrderedDict[int, int] = OrderedDict()

    def use(self, prefix: int) -> int:
        uses = self._uses[prefix] = self._uses.pop(prefix, 0) + 1
        if len(self._uses) > MAX_PREFIXES:
            self._uses.popitem(last=False)
        return uses
