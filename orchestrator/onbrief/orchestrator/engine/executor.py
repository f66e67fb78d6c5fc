"""Does the work that a strategy asks for."""

from collections.abc import Callable
from itertools import count
from typing import Any

from onbrief.v1.embedder_pb2 import EmbedRequest
from onbrief.v1.proposer_pb2 import (
    CaptionRequest,
    CritiqueRequest,
    PromptPair,
    RewriteRequest,
    ScoredPrompt,
)
from onbrief.v1.run_pb2 import Event, Rejection, Round

from ..calls import Calls
from ..examiners import Examiners
from ..image_store import ImageStore
from ..journal import Journal
from ..ledger import times
from ..plan import Plan
from ..strategies.work import (
    UNSCORED,
    Caption,
    Critique,
    Duel,
    Rating,
    Rewrite,
    TextSimilarity,
    Trial,
    Work,
)
from .replay import ReplayCache
from .sampler import ImageSampler, Sample
from .throughput import ThroughputEstimator

# Turns a trial's number into its seed.
Seeds = Callable[[int], int]


def caption_request(plan: Plan) -> CaptionRequest:
    return CaptionRequest(references=plan.references, brief=plan.rules.cleaned(plan.brief))


def history_of(work: Rewrite) -> list[ScoredPrompt]:
    return [
        ScoredPrompt(prompt=prompt, score=None if score is UNSCORED else score)
        for prompt, score in work.history
    ]


def _brief_to_rewrite(plan: Plan, start: str) -> str:
    # A strategy that rewrites once rewrites where the caller said to begin.
    if plan.strategy.uses_rewriter:
        return start
    return plan.rules.cleaned(plan.brief) or ("" if plan.references else start)


def rewrite_request(plan: Plan, start: str, work: Rewrite) -> RewriteRequest:
    return RewriteRequest(
        brief=_brief_to_rewrite(plan, start),
        history=history_of(work),
        count=work.count,
        temperature=plan.settings.temperature,
        additions=plan.settings.additions,
        references=plan.references,
        caption=start if plan.references else "",
        feedback=work.feedback,
        screened=work.screened,
        one_pass=plan.strategy.uses_rewriter,
    )


class WorkExecutor:
    def __init__(
        self,
        plan: Plan,
        calls: Calls,
        examiners: Examiners,
        journal: Journal,
        replay: ReplayCache,
        image_store: ImageStore,
    ) -> None:
        self.sampler = ImageSampler(plan, calls, examiners, journal, replay, image_store)
        self.rewrite_throughput = ThroughputEstimator()
        self._plan, self._calls, self._examiners = plan, calls, examiners
        self._journal, self._replay = journal, replay
        self._asked, self._answered = count(1), count(len(replay.rounds) + 1)

    async def do(self, work: Work[Any], seeds: Seeds) -> object:
        """None where an image that it needs could not be drawn."""

        async def sample_of(trial: Trial) -> Sample | None:
            return await self.sampler.sample_of(trial.prompt, seeds(trial.seed_number))

        match work:
            case Trial():
                return (sample := await sample_of(work)) and sample.score
            case Rating():
                return (sample := await sample_of(work.trial)) and await self.sampler.rate(
                    sample, work.reference
                )
            case Duel():
                a, b = await sample_of(work.a), await sample_of(work.b)
                return a and b and await self.sampler.duel(a, b, work.both_orders)
            case Rewrite():
                return await self._rewrite(
                    work, await sample_of(work.attempt) if work.attempt else None
                )
            case Critique():
                return await self._critique(work)
            case TextSimilarity():
                rows, _ = await self._calls.embed(EmbedRequest(texts=[work.anchor, *work.prompts]))
                return (rows[1:] @ rows[0]).tolist()
            case Caption():
                caption = await self._calls.caption(caption_request(self._plan))
                caption = self._plan.rules.first_prompt("the references' caption", caption)
                self._journal.record(Event(captioned=caption))
                return caption
        raise TypeError(work)

    async def _rewrite(self, work: Rewrite, attempt: Sample | None) -> list[str]:
        number = next(self._asked)
        if self._replay.rounds:
            return list(self._replay.rounds.popleft().prompts)
        # Prompts are worth no tokens unless at least one of them can be tried.
        one_candidate = times(self._examiners.trial_cost, self._plan.settings.images_per_rewrite)
        with self._calls.ledger.reserve(one_candidate):
            start = self._journal.run.start_prompt
            request = rewrite_request(self._plan, start, work)
            request.seed = self._plan.search_seed(number)
            if attempt:
                request.history[-1].image = await self.sampler.file_of(attempt)
            with self.rewrite_throughput.working(), self.sampler.trial_throughput.disturbed():
                prompts = self._allowed(await self._calls.rewrite(request))
        self.rewrite_throughput.count(1)
        parent = work.history[-1].prompt if work.history else self._plan.brief or start
        answer = Round(number=next(self._answered), prompts=prompts, parent=parent)
        self._journal.record(Event(round=answer))
        return prompts

    def _allowed(self, prompts: list[str]) -> list[str]:
        allowed = []
        for prompt in dict.fromkeys(map(self._plan.rules.completed, prompts)):
            if broken := self._plan.rules.broken_by_prompt(prompt):
                self._journal.record(Event(rejected=Rejection(rules=broken)))
            else:
                allowed.append(prompt)
        return allowed

    async def _critique(self, work: Critique) -> str:
        if self._replay.critiques:
            return self._replay.critiques.popleft()
        request = CritiqueRequest(
            references=self._plan.references,
            leader=work.leader,
            losers=work.losers,
            hard_pairs=[PromptPair(first=a, second=b) for a, b in work.hard_pairs],
        )
        with (
            self._calls.ledger.reserve(self._examiners.trial_cost),
            self.sampler.trial_throughput.disturbed(),
        ):
            feedback = await self._calls.critique(request)
        self._journal.record(Event(critique=feedback))
        return feedback
