"""Budget periods, in UTC."""

import time
from datetime import date, timedelta
from functools import lru_cache

from gateway.catalog.schema import Period

PERIODS: tuple[Period, ...] = ("day", "week", "month", "total")


def today() -> str:
    return _day(int(time.time() // 86400))


@lru_cache(maxsize=4)
def _day(number: int) -> str:
    return (date(1970, 1, 1) + timedelta(days=number)).isoformat()


@lru_cache(maxsize=64)
def labels(day: str) -> dict[Period, str]:
    """The periods that a day belongs to. A week starts on Monday."""
    year, week, _ = date.fromisoformat(day).isocalendar()
    return {"day": day, "week": f"{year}-W{week:02}", "month": day[:7], "total": "total"}


def day_number(day: str) -> int:
    return (date.fromisoformat(day) - date(1970, 1, 1)).days
