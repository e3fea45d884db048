"""What is wrong with a catalog, and where."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from gateway.errors import StartupError

MAX_SHOWN = 50
Location = tuple[str | int, ...]
_S = TypeVar("_S", bound=BaseModel)

_PLAIN_WORDS = {
    "missing": "is required",
    "model_type": "should be a mapping of fields (name: value)",
    "dict_type": "should be a mapping (name: value)",
    "list_type": "should be a list (each item starts with '- ')",
    "too_short": "needs at least one item",
    "string_too_short": "cannot be empty",
    "string_type": "should be text",
    "string_pattern_mismatch": "is not in the expected form",
    "int_parsing": "should be a whole number, with no separators",
    "float_parsing": "should be a number, with a point for decimals",
    "decimal_parsing": "should be a number, with a point for decimals",
}


@dataclass(frozen=True, slots=True)
class Problem:
    location: Location
    message: str
    line: int | None = None

    @property
    def field(self) -> str:
        return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.location).lstrip(".")

    def __str__(self) -> str:
        return ": ".join(part for part in (self.line and f"line {self.line}", self.field, self.message) if part)


class CatalogError(StartupError):
    def __init__(self, problems: Iterable[Problem], source: str = "") -> None:
        self.problems = list(problems)
        prefix = f"{source}: " if source else ""
        super().__init__("\n".join(f"{prefix}{problem}" for problem in self.problems[:MAX_SHOWN]))


def validate(schema: type[_S], data: Any) -> _S:
    """Check `data`. The errors name fields and never quote a value that could be a secret."""
    try:
        return schema.model_validate(data)
    except ValidationError as invalid:
        problems = (
            Problem(
                tuple(part for part in error["loc"] if isinstance(part, int) or "[" not in part),  # no union tags
                _PLAIN_WORDS.get(error["type"]) or error["msg"].removeprefix("Value error, ").removeprefix("Input "),
            )
            for error in invalid.errors()
        )
        raise CatalogError(problems) from None
