"""Makes the calls that say whether an image may be delivered.

The judge is asked in a call of its own, which holds nothing from the brief or the references, so
that neither can talk it out of a rule.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from onbrief.rpc.limits import MAX_QUESTIONS
from onbrief.services.profile import Profile
from onbrief.services.runtime.tasks import gather_all
from onbrief.v1.common_pb2 import CheckScore
from onbrief.v1.embedder_pb2 import EmbedRequest

from ..calls import Calls
from ..ledger import Amount, Hold
from ..memo import Memo
from ..plan import Plan
from ..shelf import image_id
from . import lettering, safety
from .book import does_not_show, shows

# The chance from which the judge is taken to have seen something.
SEEN = 0.5


class Gates:
    def __init__(self, plan: Plan, calls: Calls, profile: Profile) -> None:
        self._book, self._calls = plan.rules, calls
        rules, concepts = plan.rules.rules, profile.safety.concepts
        self._texts = safety.texts_for(concepts) if plan.safety_by == "embedder" else []
        self._vectors = np.empty(0)
        self._verdicts = Memo[str, list[str]]()
        doubt = profile.judge.forbidden_above
        # For each thing: its rule, and the least and most chance of being there that pass.
        self._things = [
            *((thing, shows(thing), SEEN, 1.0) for thing in rules.must_show),
            *((thing, does_not_show(thing), 0.0, doubt) for thing in rules.must_not_show),
            *((each, safety.RULE, 0.0, SEEN) for each in concepts if plan.safety_by == "judge"),
        ]
        self._batches = [
            self._things[first:][:MAX_QUESTIONS]
            for first in range(0, len(self._things), MAX_QUESTIONS)
        ]
        # Beside the image's embedding, which a run makes once for all who look at it.
        self.cost: Amount = +Counter(judge_calls=len(self._batches))
        self.quote: Amount = +Counter(embeddings=len(self._texts))

    async def prepare(self) -> None:
        if self._texts:
            rows, response = await self._calls.embed(EmbedRequest(texts=self._texts))
            self._vectors = rows * response.similarity_scale

    async def broken_by(self, image: bytes, hold: Hold) -> list[str]:
        """The rules that it breaks. Raises if any could not be checked."""
        return await self._verdicts.once(image_id(image), lambda: self._check(image, hold))

    def checks(self, broken: Sequence[str]) -> list[CheckScore]:
        rules = self._book.for_images()
        return [CheckScore(question=rule, probability=rule not in broken) for rule in rules]

    async def _check(self, image: bytes, hold: Hold) -> list[str]:
        checks = [self._by_judge(things, image, hold) for things in self._batches]
        checks += [self._by_embedder(image, hold)] if self._texts else []
        checks += [self._by_ocr(image)] if self._book.reads_lettering else []
        found = [await checks[0]] if len(checks) == 1 else await gather_all(checks)
        return list(dict.fromkeys(rule for rules in found for rule in rules))

    async def _by_judge(
        self, things: Sequence[tuple[str, str, float, float]], image: bytes, hold: Hold
    ) -> list[str]:
        questions = [f"Is there {thing} in the picture?" for thing, *_ in things]
        chances = await self._calls.answer(image, questions, hold)
        return [
            rule
            for (_, rule, least, most), chance in zip(things, chances, strict=True)
            if not least <= chance <= most
        ]

    async def _by_embedder(self, image: bytes, hold: Hold) -> list[str]:
        similarities = self._vectors @ await self._calls.look_at(image, hold)
        return [safety.RULE] * safety.looks_unsafe(similarities)

    async def _by_ocr(self, image: bytes) -> list[str]:
        rules = self._book.rules
        logo = rules.logo.box if rules.HasField("logo") else None
        text = lettering.text_outside(await self._calls.read(image), logo)
        return self._book.broken_by_lettering(text)
