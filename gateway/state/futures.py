"""Results that are there already."""

from collections.abc import Generator
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class Ready(Generic[_T]):
    """Awaitable at once, any number of times; unlike a coroutine, it need not be awaited at all."""

    __slots__ = ("_value",)

    def __init__(self, value: _T) -> None:
        self._value = value

    def __await__(self) -> Generator[Any, None, _T]:
        yield from ()
        return self._value


DONE = Ready(None)
