"""One JSON object a line on standard output, written by a thread so that a slow reader cannot stall requests."""

import logging
import sys
import threading
import traceback
from collections import deque
from datetime import UTC, datetime
from typing import Any, BinaryIO

import orjson

MAX_LINES = 20_000  # waiting to be written; beyond it the oldest are dropped, and counted
_FLUSH_SECONDS = 0.05


class LogWriter(logging.Handler):
    def __init__(self, level: str, stream: BinaryIO | None = None) -> None:
        super().__init__(level.upper())
        self.dropped = 0
        self._stream = stream or sys.stdout.buffer
        self._lines: deque[bytes] = deque(maxlen=MAX_LINES)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, name="log", daemon=True)
        self._thread.start()

    def install(self) -> None:
        # Libraries' own detail stays off at any level: it can quote headers and bodies.
        logging.basicConfig(handlers=[self], level=logging.WARNING, force=True)
        logging.getLogger("gateway").setLevel(self.level)

    def request(self, fields: dict[str, Any]) -> None:
        if self.level <= logging.INFO:
            self._add({"time": datetime.now(UTC), "level": "info", "event": "request", **fields})

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if not record.name.startswith("gateway"):
            message = message.partition("\n")[0]  # asyncio goes on to print objects, and with them their contents
        fields = {"time": datetime.now(UTC), "level": record.levelname.lower(), "event": "log", "message": message}
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's own words may quote a prompt or a key, so only its type and place are given.
            frames = traceback.extract_tb(error.__traceback__)[-12:]
            fields["error"] = type(error).__name__
            fields["where"] = " > ".join(f"{frame.filename}:{frame.lineno}" for frame in frames)
        self._add({name: _encodable(value) for name, value in fields.items()})

    def relay(self, lines: list[bytes]) -> None:
        """Lines that a worker wrote, without their ends."""
        self.dropped += max(0, len(self._lines) + len(lines) - MAX_LINES)
        self._lines.extend(line + b"\n" for line in lines)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(2)
        super().close()

    def _add(self, fields: dict[str, Any]) -> None:
        self.dropped += len(self._lines) == MAX_LINES
        self._lines.append(orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z))

    def _keep_writing(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_FLUSH_SECONDS)
            if lines := [self._lines.popleft() for _ in range(len(self._lines))]:
                try:
                    self._stream.write(b"".join(lines))
                    self._stream.flush()
                except (OSError, ValueError):
                    self.dropped += len(lines)


def _encodable(value: Any) -> Any:
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
