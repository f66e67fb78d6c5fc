"""Ad sizes as planners write them."""

import re
from typing import NamedTuple

from .errors import invalid
from .limits import MAX_SIDE, MIN_SIDE, require_range


class Size(NamedTuple):
    width: int
    height: int


NAMED = {
    "medium rectangle": Size(300, 250),
    "large rectangle": Size(336, 280),
    "leaderboard": Size(728, 90),
    "billboard": Size(970, 250),
    "half page": Size(300, 600),
    "skyscraper": Size(120, 600),
    "wide skyscraper": Size(160, 600),
    "mobile banner": Size(320, 50),
    "square": Size(1080, 1080),
    "portrait": Size(1080, 1350),
    "story": Size(1080, 1920),
    "landscape": Size(1200, 628),
}


def parse_size(typed: str) -> Size:
    """Reads "300x250", "300 x 250 px" or "Medium-Rectangle"."""
    text = " ".join(re.split(r"[\s_-]+", typed[:60].strip().lower()))
    if text in NAMED:
        return NAMED[text]
    match = re.fullmatch(r"(\d+) ?(?:px)? ?[x\u00d7*] ?(\d+) ?(?:px)?", typed[:60].strip(), re.I)
    if not match:
        raise invalid(f"{typed[:40]!r} is not a size; give WxH or one of {', '.join(NAMED)}")
    size = Size(int(match[1]), int(match[2]))
    require_range("the width", size.width, MIN_SIDE, MAX_SIDE)
    require_range("the height", size.height, MIN_SIDE, MAX_SIDE)
    return size
