"""Makes the calls that a scorer needs."""

import hashlib
from collections import Counter

import numpy as np

from onbrief.rpc.limits import MAX_CHECKS
from onbrief.v1.common_pb2 import Score
from onbrief.v1.embedder_pb2 import EmbedRequest
from onbrief.v1.proposer_pb2 import DecomposeRequest
from onbrief.v1.run_pb2 import Image

from .calls import Calls
from .ledger import Amount, Hold
from .plan import Rubric
from .scorers.base import Brief


def image_id(file: bytes) -> str:
    return hashlib.sha256(file).hexdigest()[:20]


class Grader:
    def __init__(self, rubric: Rubric, calls: Calls) -> None:
        self._rubric = rubric
        self._calls = calls
        self._scores: dict[str, Score] = {}
        viewers = rubric.scorer.viewers
        self.cost: Amount = +Counter(
            judge_calls=viewers.count("judge"), embeddings=viewers.count("embedder")
        )

    @property
    def name(self) -> str:
        models = (self._calls.models[service].name for service in self._rubric.scorer.viewers)
        return f"{self._rubric.scorer_name} on {' and '.join(models)}"

    async def quote(self) -> Amount:
        """The most that `prepare` could spend."""
        texts = MAX_CHECKS if self._rubric.scorer.uses_noun_phrases else 1
        amount = Counter(embeddings=texts * self.cost["embeddings"])
        if self._rubric.needs_decomposing:
            amount += await self._calls.quote(DecomposeRequest(brief=self._rubric.brief.text))
        return amount

    async def prepare(self) -> None:
        """Does, once, the work that depends on the brief alone."""
        brief = self._rubric.brief
        if self._rubric.needs_decomposing:
            parts = await self._calls.decompose(brief.text)
            brief = Brief(brief.text, parts.checks, parts.noun_phrases)
        self._scorer = self._rubric.scorer(brief)
        texts = self._scorer.texts()
        self._texts = await self._calls.embed(EmbedRequest(texts=texts)) if texts else np.empty(0)

    def has_scored(self, image: Image) -> bool:
        return image.id in self._scores

    async def score(self, image: bytes, hold: Hold | None = None) -> Score:
        key = image_id(image)
        if key not in self._scores:
            answers: list[float] = []
            similarities: list[float] = []
            if questions := self._scorer.questions():
                answers = await self._calls.answer(image, questions, hold)
            if self._texts.size:
                [vector] = await self._calls.embed(EmbedRequest(images=[image]), hold)
                similarities = (self._texts @ vector).clip(0, 1).tolist()
            self._scores[key] = self._scorer.score(answers, similarities)
        return self._scores[key]
