"""Times as they are published."""

from __future__ import annotations

from datetime import datetime, timezone


def iso(moment: datetime | None = None) -> str:
    """UTC to the millisecond; by default, now."""
    return (moment or datetime.now(timezone.utc)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
