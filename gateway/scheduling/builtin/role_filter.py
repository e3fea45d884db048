"""Endpoints, by their part in disaggregated serving."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from gateway.catalog import schema
from gateway.catalog import values as v
from gateway.scheduling.contracts import Candidate, Request


@dataclass(frozen=True)
class Role:
    roles: Annotated[list[schema.Role], Field(min_length=1), v.Listed]

    def filter(self, request: Request, candidates: list[Candidate]) -> list[Candidate]:
        return [c for c in candidates if c.route.endpoint.spec.role in self.roles]
