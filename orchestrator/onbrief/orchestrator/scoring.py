"""Scores a caller's own images."""

import asyncio
from collections.abc import Sequence

from onbrief.services.images import encode_png, read_image
from onbrief.services.profile import Profile
from onbrief.services.runtime.tasks import cancel_all
from onbrief.v1.common_pb2 import Score
from onbrief.v1.optimizer_pb2 import ScoreResponse
from onbrief.v1.run_pb2 import Budget

from .calls import Calls
from .grader import Grader
from .ledger import Ledger
from .mesh import Mesh
from .plan import Rubric


async def score_images(
    rubric: Rubric, files: Sequence[bytes], mesh: Mesh, profile: Profile
) -> ScoreResponse:
    calls = Calls(mesh, Ledger(Budget(), profile.prices), profile.orchestrator.call_timeout)
    # All are read before any is judged, so that one bad file wastes nothing.
    images = [
        await asyncio.to_thread(_as_judged, file, number) for number, file in enumerate(files, 1)
    ]
    grader = Grader(rubric, calls)
    await calls.pin_models(rubric.services)
    await grader.prepare()
    slots = asyncio.Semaphore(profile.orchestrator.concurrency)

    async def score(image: bytes) -> Score:
        async with slots:
            return await grader.score(image)

    tasks = {image: asyncio.create_task(score(image)) for image in dict.fromkeys(images)}
    try:
        scores = await asyncio.gather(*(tasks[image] for image in images))
    finally:
        await cancel_all(tasks.values())
    return ScoreResponse(scores=scores, judge=grader.name, usage=calls.usage())


def _as_judged(file: bytes, number: int) -> bytes:
    """Re-encoded, so that camera and location metadata goes no further."""
    return encode_png(read_image(file, f"image {number}"))
