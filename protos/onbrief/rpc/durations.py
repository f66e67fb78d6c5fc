"""Durations as people write them."""

import re


def parse_seconds(duration: str | float) -> float:
    """Reads 90, "90s", "500ms", "2m" or "1h"."""
    match = re.fullmatch(r"\s*(-?\d*\.?\d+)\s*(ms|s|m|h|)\s*", str(duration).lower())
    if not match:
        raise ValueError(f"{duration!r} is not a duration; write it like 500ms, 20s, 2m or 1h")
    return float(match[1]) * {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600}[match[2]]
