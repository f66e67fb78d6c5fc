"""Holds what OCR read against the wording that was asked for."""

import re
import unicodedata
from collections.abc import Iterable

from onbrief.v1.common_pb2 import Box
from onbrief.v1.judge_pb2 import Line

# OCR finds a letter or two in many a pictogram.
LEAST_STRAY_LETTERS = 2
LEAST_CONFIDENCE = 0.7
# OCR's boxes stand a little proud of their letters.
SLACK = 0.03
# OCR is unsure of these, and they change no meaning unless they are inside a number.
_PUNCTUATION = re.compile(r"""(?<!\d)[.,:]|[.,:](?!\d)|[!?;'"\u2018-\u201f\u2010-\u2015-]""")


def text_outside(lines: Iterable[Line], logo: Box | None) -> str:
    sure = (line for line in lines if line.confidence >= LEAST_CONFIDENCE)
    return " ".join(line.text for line in sure if not (logo and _is_inside(line.box, logo)))


def spells(text: str, wording: str) -> bool:
    return bool(_pattern(wording).search(_comparable(text)))


def has_stray(text: str, asked_for: Iterable[str]) -> bool:
    rest = _comparable(text)
    for wording in sorted(asked_for, key=len, reverse=True):
        rest = _pattern(wording).sub(" ", rest)
    return any(len(word) >= LEAST_STRAY_LETTERS for word in re.findall(r"[\w%$€£¥]+", rest))


def _comparable(text: str) -> str:
    return _PUNCTUATION.sub(" ", unicodedata.normalize("NFKC", text).casefold())


def _pattern(wording: str) -> re.Pattern[str]:
    """Spaces may fall anywhere, but "SALE" is not in "SALES", nor "5%" in "15%" or "1.5%"."""
    letters = r"\s*".join(map(re.escape, "".join(_comparable(wording).split())))
    edge = "[a-z0-9\u00c0-\u052f.,:]"
    return re.compile(f"(?<!{edge}){letters}(?!{edge})")


def _is_inside(line: Box, logo: Box) -> bool:
    return (
        line.left >= logo.left - SLACK
        and line.top >= logo.top - SLACK
        and line.left + line.width <= logo.left + logo.width + SLACK
        and line.top + line.height <= logo.top + logo.height + SLACK
    )
