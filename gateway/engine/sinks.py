"""ReplySinks for interceptors, which watch or change a stream on its way to the client."""

from collections.abc import Callable
from typing import Self

from gateway.engine.context import Ending
from gateway.engine.fair_share import SMALL_BODY, Share
from gateway.errors import GatewayError
from gateway.transport import JSON, ReplySink
from providers.formats.common.relay import Relay

MAX_COPY_BYTES = 8 << 20  # of one reply
MAX_COPIES_BYTES = 256 << 20


class _PassingSink:
    """The stream's last piece does not come this way. It is the `Ending` that `proceed` returns."""

    def __init__(self, inner: ReplySink) -> None:
        self.headers = inner.headers
        self._inner = inner

    @property
    def connected(self) -> bool:
        return self._inner.connected

    @property
    def blocked(self) -> bool:
        return self._inner.blocked

    async def begin(self, content_type: str, relay: Relay | None) -> None:
        await self._inner.begin(content_type, relay)

    def write_now(self, data: bytes) -> bool:
        return self._inner.write_now(data)

    async def write(self, data: bytes) -> None:
        await self._inner.write(data)

    async def end(self, data: bytes, content_type: str) -> None:
        await self._inner.end(data, content_type)

    async def fail(self, error: GatewayError) -> None:
        await self._inner.fail(error)

    def abort(self) -> None:
        self._inner.abort()


class EditingSink(_PassingSink):
    """Passes each piece of a stream through `edit`. A piece is whole events, and may be edited twice."""

    def __init__(self, inner: ReplySink, edit: Callable[[bytes], bytes], share: Share) -> None:
        super().__init__(inner)
        self._edit, self._share, self._is_editing = edit, share, False

    @property
    def blocked(self) -> bool:
        return self._is_editing or self._inner.blocked

    def write_now(self, data: bytes) -> bool:
        return len(data) <= SMALL_BODY and self._inner.write_now(self._edit(data))

    async def write(self, data: bytes) -> None:
        self._is_editing = True
        data = await self._share.run_on(len(data), self._edit, data) if len(data) > SMALL_BODY else self._edit(data)
        self._is_editing = False
        await self._inner.write(data)


class ReplyCopies:
    """The memory of all the copies that interceptors are making of replies."""

    def __init__(self, max_bytes: int = MAX_COPIES_BYTES) -> None:
        self.room = max_bytes


class CopyingSink(_PassingSink):
    """Keeps a copy of what the client gets, as far as there is room. Use it as `with`, and `add` the Ending."""

    def __init__(self, inner: ReplySink, copies: ReplyCopies) -> None:
        super().__init__(inner)
        self.content_type = JSON
        self.is_truncated = False
        self._copies, self._copy = copies, bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._copies.room += len(self._copy)
        self._copy.clear()

    @property
    def data(self) -> bytes:
        return bytes(self._copy)

    def add(self, ending: Ending) -> None:
        self.content_type = ending.content_type
        self._keep(ending.data)

    async def begin(self, content_type: str, relay: Relay | None) -> None:
        self.content_type = content_type
        await super().begin(content_type, relay)

    def write_now(self, data: bytes) -> bool:
        if is_written := super().write_now(data):
            self._keep(data)
        return is_written

    async def write(self, data: bytes) -> None:
        self._keep(data)
        await super().write(data)

    def _keep(self, data: bytes) -> None:
        if not self.is_truncated:
            kept = data[: min(MAX_COPY_BYTES - len(self._copy), self._copies.room)]
            self._copy += kept
            self._copies.room -= len(kept)
            self.is_truncated = len(kept) < len(data)
