"""Does the work that a strategy asks for, and writes down what happened."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from itertools import count

from onbrief.rpc.errors import OnbriefError, Reason
from onbrief.v1.common_pb2 import Score
from onbrief.v1.proposer_pb2 import RewriteRequest, ScoredPrompt
from onbrief.v1.run_pb2 import Event, Image, Round

from .calls import Calls
from .grader import Grader, image_id
from .journal import Journal
from .ledger import Amount, Hold, times
from .pace import Pace
from .plan import Plan
from .strategies.base import Rewrite, Standing


def trial_cost(grader: Grader) -> Amount:
    return Counter(images=1) + grader.cost


def rewrite_request(plan: Plan, history: Sequence[Standing], wanted: int) -> RewriteRequest:
    return RewriteRequest(
        brief=plan.rubric.brief.text,
        history=[ScoredPrompt(prompt=prompt, score=score) for prompt, score in history],
        count=wanted,
        temperature=plan.settings.temperature,
        additions=plan.settings.additions,
    )


class Worker:
    def __init__(self, plan: Plan, calls: Calls, grader: Grader, journal: Journal) -> None:
        self.pace = Pace()
        # Drawing does not wait for this, so that even a short deadline yields an image.
        self._grader_ready = asyncio.Event()
        self._plan = plan
        self._calls = calls
        self._grader = grader
        self._journal = journal
        self._rounds = count(1)

    async def prepare(self) -> None:
        await self._grader.prepare()
        self._grader_ready.set()

    async def trial(self, prompt: str, seed: int) -> Score | None:
        """None if the prompt could not be drawn, through no fault of a service."""
        # Judging is held for along with drawing, so that no image is bought that cannot be judged.
        with self._calls.ledger.hold(trial_cost(self._grader)) as hold:
            drawn = await self._draw(prompt, seed, hold)
            if drawn is None:
                return None
            image, file = drawn
            self._journal.record(Event(drawn=image), file)
            await self._grader_ready.wait()
            seen_before = self._grader.has_scored(image)
            with self.pace.working():
                score = await self._grader.score(file, hold)
        # Fresh seeds will bring few repeats, so the free ones must not flatter the pace.
        self.pace.trials_done += not seen_before
        image.MergeFrom(Image(score=score.score, checks=score.checks))
        self._journal.record(Event(scored=image), file)
        return score

    async def rewrite(self, work: Rewrite) -> list[str]:
        # Prompts are worth no tokens unless at least one of them can be tried.
        one_candidate = times(trial_cost(self._grader), self._plan.settings.images_per_rewrite)
        with self._calls.ledger.hold(one_candidate):
            number = next(self._rounds)
            request = rewrite_request(self._plan, work.history, work.count)
            request.seed = self._plan.search_seed(number)
            prompts = await self._calls.rewrite(request)
        parent = work.history[-1].prompt if work.history else request.brief
        self._journal.record(Event(round=Round(number=number, prompts=prompts, parent=parent)))
        return prompts

    async def _draw(self, prompt: str, seed: int, hold: Hold) -> tuple[Image, bytes] | None:
        try:
            with self.pace.working():
                drawn = await self._calls.generate(prompt, seed, hold)
        except OnbriefError as error:
            if error.reason is not Reason.TEXT_TOO_LONG or prompt == self._plan.start:
                raise
            self._journal.note("A rewrite was too long for the generator, and was dropped.")
            return None
        if drawn.note and prompt == self._plan.start:
            self._journal.note(drawn.note)
        if drawn.blank and not self._journal.run.images:
            raise OnbriefError(
                Reason.BAD_REPLY,
                "the generator returns black images; check its safety filter and its precision",
            )
        if drawn.blank:
            self._journal.note("Some images came back black. They were charged and left out.")
            return None
        image = Image(
            id=image_id(drawn.image),
            prompt=prompt,
            seed=seed,
            width=drawn.width,
            height=drawn.height,
        )
        return image, drawn.image
