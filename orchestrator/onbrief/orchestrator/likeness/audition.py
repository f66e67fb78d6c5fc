"""A judge earns its weight on duels whose answer is known. The result is kept for its model."""

import asyncio
import hashlib
import math
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from google.protobuf.message import DecodeError
from platformdirs import user_cache_path

from onbrief.services.runtime.tasks import gather_all
from onbrief.v1.optimizer_pb2 import Audition

from ..ledger import Amount, times
from .jurors import Juror
from .pairs import PAIRS, known_pairs

# Guessing gets this many of the 16 right about once in a hundred auditions.
PASS_MARK = 13
# A verdict this near one half is a tie.
MARGIN = 0.05
# Part of each stored result's name. Raise it when the pairs or the judges' instructions change.
VERSION = 2


def cost(juror: Juror) -> Amount:
    return times(juror.duel_cost or juror.rating_cost, 2 * PAIRS)


def remembered(juror: Juror) -> Audition | None:
    with suppress(OSError, DecodeError):
        result = Audition.FromString(_file(juror).read_bytes())
        return result if result.pairs == PAIRS else None
    return None


async def hold_audition(juror: Juror) -> Audition:
    pairs = await asyncio.to_thread(known_pairs)
    firsts = await gather_all(
        juror.duel([pair.reference], *order, None)
        for pair in pairs
        for order in ((pair.nearer, pair.farther), (pair.farther, pair.nearer))
    )
    leads = [(ab - ba) / 2 for ab, ba in zip(firsts[::2], firsts[1::2], strict=True)]
    right = sum(lead > MARGIN for lead in leads)
    result = Audition(
        pairs=PAIRS,
        accuracy=right / PAIRS,
        position_bias=fmean(firsts) - 0.5,
        # The log-odds of being right, which is how independent votes are best added.
        weight=math.log((right + 1) / (PAIRS - right + 1)) if right >= PASS_MARK else 0,
    )
    with suppress(OSError):
        _file(juror).parent.mkdir(parents=True, exist_ok=True)
        _file(juror).write_bytes(result.SerializeToString())
    return result


def _file(juror: Juror) -> Path:
    name = f"{VERSION} {juror.role} {juror.model.name} {juror.model.revision}"
    return user_cache_path("onbrief") / "auditions" / hashlib.sha256(name.encode()).hexdigest()
