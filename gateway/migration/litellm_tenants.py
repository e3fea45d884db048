"""LiteLLM's teams and keys, as tenants. It stores the same hash of a key as we do, so no key need change."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Any

from gateway.catalog.schema import hash_key
from gateway.catalog.values import parse_duration
from gateway.migration.litellm_models import Json, items, mapping, present, text

_PERIODS = {"daily": "day", "weekly": "week", "monthly": "month", "1mo": "month"}
_PERIOD_DAYS = {"day": 1, "week": 7, "month": 30}
_EVERYTHING = ("all-proxy-models", "all-team-models", "*")
# What narrows or changes a caller's access in LiteLLM, and has no counterpart here.
_LOST = (
    *("access_group_ids", "aliases", "allowed_routes", "budget_id", "budget_limits", "model_max_budget"),
    *("organization_id", "policies", "project_id", "router_settings", "tpd_limit"),
    *("default_team_member_models", "model_id", "object_permission_id"),
)
_LOST_METADATA = re.compile("limit|guardrail|budget|allowed|enforced")
_UI_TEAM = "litellm-dashboard"


class Tenants:
    def __init__(self, groups: Mapping[str, list[str]], today: date, notes: list[str]) -> None:
        self.tenants: dict[str, Json] = {}  # by team, or by the user of keys that have none
        self._groups, self._today, self._notes = groups, today, notes
        self._names: set[str] = set()
        self._hashes: set[str] = set()

    def add_master(self, key: str) -> None:
        keys = self._add("master", "master", {})["keys"]
        if key.startswith("os.environ/"):
            keys.append(text(key))
        else:
            self._hashes.add(digest := hash_key(key.encode(errors="replace").decode()))
            keys.append({"sha256": digest})

    def _add(self, owner: str, name: str, terms: Json) -> Json:
        name = base = re.sub(r"[/{}\x00-\x1f]|^\.+$", "-", name).strip()[:200] or "team"
        number = 1
        while name in self._names:
            number += 1
            name = f"{base}-{number}"
        self._names.add(name)
        return self.tenants.setdefault(owner, {"name": name, **terms, "keys": []})

    def add_team(self, row: Json) -> None:
        team = str(row.get("team_id", ""))
        name = str(row.get("team_alias") or team)
        if row.get("blocked") or not team:
            self._notes.append(f"team '{name}': left out with its keys, as it is blocked or has no team_id")
        else:
            self._add(f"team {team}", name, self._terms(f"team '{name}'", row))

    def add_key(self, number: int, row: Json) -> None:
        at = f"key {number}" + (f" ({row['key_alias']})" if row.get("key_alias") else "")
        team, user, token = row.get("team_id"), row.get("user_id"), str(row.get("token", ""))
        if not re.fullmatch(r"[0-9a-f]{64}", token):
            self._notes.append(f"{at}: left out, as its 'token' is not a SHA-256 hash")
        elif row.get("blocked"):
            self._notes.append(f"{at}: left out, as it is blocked")
        elif token in self._hashes:
            self._notes.append(f"{at}: left out, as it repeats an earlier key or the master key")
        elif team == _UI_TEAM:
            self._notes.append(f"{at}: left out, as it is a sign-in to LiteLLM's UI")
        elif team and f"team {team}" not in self.tenants:
            self._notes.append(f"{at}: left out, as its team is blocked or is not in --teams")
        else:
            owner = f"team {team}" if team else f"user {user}" if user else f"key {number}"
            if owner not in self.tenants:
                self._add(owner, f"user-{user}" if user else str(row.get("key_alias") or f"key-{number}"), {})
                if user:
                    self._notes.append(f"{at}: has no team; its user's own budget and models are not carried over")
            self._hashes.add(token)
            key = {"sha256": token, "name": row.get("key_alias") or None, "expires_at": row.get("expires")}
            self.tenants[owner]["keys"].append(present(key) | self._terms(at, row))

    def _terms(self, at: str, row: Json) -> Json:
        lost = [field for field in _LOST if row.get(field) and row[field] != "{}"]
        lost += (f"metadata.{field}" for field in mapping(row.get("metadata")) if _LOST_METADATA.search(field))
        if lost:
            self._notes.append(f"{at}: not carried over: {', '.join(lost)}")
        limits = {
            "rpm": row.get("rpm_limit"),
            "tpm": row.get("tpm_limit"),
            "concurrency": row.get("max_parallel_requests"),
        }
        terms = present(
            {"limits": present({name: n or None for name, n in limits.items()}), "budget": self._budget(at, row)}
        )
        names = [str(name) for name in items(row.get("models"))]
        if 0 in limits.values():  # which allows nothing
            return terms | {"models": []}
        if not names or any(name in _EVERYTHING for name in names):
            return terms
        allowed = (model for name in names if name != "no-default-models" for model in self._groups.get(name, [name]))
        return terms | {"models": list(dict.fromkeys(allowed))}

    def _budget(self, at: str, row: Json) -> Json | None:
        usd: Any = row.get("max_budget")
        if type(usd) not in (int, float):
            if usd is not None:
                self._notes.append(f"{at}: its max_budget is not a number, and is not carried over")
            return None
        duration = str(row.get("budget_duration") or "")
        period = _PERIODS.get(duration) if duration else "total"
        if not period:
            days = _days(duration)
            period = min(_PERIOD_DAYS, key=lambda name: abs(_PERIOD_DAYS[name] - days))
            if days != _PERIOD_DAYS[period]:
                usd = round(usd * _PERIOD_DAYS[period] / days, 6)
                self._notes.append(f"{at}: its budget for each {duration[:20]} has become ${usd:g} a {period}")
        # Spend that LiteLLM was due to reset belongs to a period that has ended.
        is_over = duration and str(row.get("budget_reset_at") or "9")[:10] < self._today.isoformat()
        spent = None if is_over else row.get("spend")
        carried = {"usd": round(spent, 9), "day": self._today} if isinstance(spent, int | float) and spent > 0 else None
        return present({"usd": usd, "period": period, "carried": carried})


def _days(duration: str) -> float:
    if found := re.fullmatch(r"([1-9]\d{0,3})(w|mo)", duration):
        return int(found[1]) * (7 if found[2] == "w" else 30)
    return (parse_duration({"hourly": "1h"}.get(duration, duration)) or 30 * 86400) / 86400
