"""Durations as people write them."""

import re

UNITS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400}


def parse_seconds(duration: str | float) -> float:
    """Reads 90, "90s", "500ms", "2m", "1h" or "30d"."""
    match = re.fullmatch(r"\s*(-?\d*\.?\d+)\s*(ms|s|m|h|d|)\s*", str(duration).lower())
    if not match:
        raise ValueError(f"{duration!r} is not a duration; write it like 500ms, 20s, 2m or 1h")
    return float(match[1]) * UNITS[match[2]]
