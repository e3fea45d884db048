"""What this replica knows of each endpoint."""

from dataclasses import dataclass


@dataclass(slots=True)
class Facts:
    models: frozenset[str] | None = None  # what it lists; None until it has said
