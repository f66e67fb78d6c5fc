"""Reads lettering with PP-OCR, whose weights come with RapidOCR."""

from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from onbrief.rpc.errors import OnbriefError, Reason
from onbrief.v1.common_pb2 import Box
from onbrief.v1.judge_pb2 import Line

from ..runtime.batcher import Checkpoint

LONGEST_SIDE = 1600
# Small lettering is missed in a picture with a longer side below this.
SMALLEST_SIDE = 480
# The detector misses lettering that touches the edge.
MARGIN = 16


def read_all(images: list[Image.Image], _: Checkpoint) -> list[list[Line]]:
    return [_read(image) for image in images]


def _read(image: Image.Image) -> list[Line]:
    if max(image.size) < SMALLEST_SIDE:
        image = ImageOps.contain(image, (SMALLEST_SIDE, SMALLEST_SIDE))
    found = _engine()(ImageOps.expand(image, MARGIN, image.getpixel((0, 0))))  # type: ignore[arg-type]
    if not getattr(found, "txts", None):
        return []
    lines = []
    for text, confidence, corners in zip(found.txts, found.scores, found.boxes, strict=True):
        points = (np.asarray(corners) - MARGIN) / image.size
        (left, top), (width, height) = points.min(0), np.ptp(points, 0)
        box = Box(left=left, top=top, width=width, height=height)
        lines.append(Line(text=text, confidence=confidence, box=box))
    return lines


@cache
def _engine() -> Any:
    try:
        from rapidocr import RapidOCR
    except ModuleNotFoundError:
        raise OnbriefError(
            Reason.MODEL_UNAVAILABLE, "rules need OCR; install Onbrief with its [ocr] extra"
        ) from None
    return RapidOCR(
        params={
            "Global.log_level": "critical",
            # It turns some upright lines over, and ads are upright.
            "Global.use_cls": False,
            # By default a banner is enlarged until its short side is 736, which takes seconds.
            "Det.limit_type": "max",
            "Det.limit_side_len": LONGEST_SIDE + 2 * MARGIN,
        }
    )
