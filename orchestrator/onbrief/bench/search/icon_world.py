"""The icon model and a real proposer, judged by a noisy reading of the truth."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from statistics import fmean
from typing import Any

import torch

from onbrief.orchestrator.scorers.base import mean_of
from onbrief.orchestrator.strategies.work import Rewrite, TextSimilarity, Work
from onbrief.services.generator.icons.catalog import Scene
from onbrief.services.generator.icons.pipeline import IconPipeline
from onbrief.services.proposer.meaning import keeps_meaning
from onbrief.v1.common_pb2 import Score

from ..geneval_prompts import GRADING_SEEDS, Task
from ..icon_scenes import nearness
from .replies import Replies
from .simulation import BASE, DECISIVENESS

# The share of checks that the judge gets wrong, and the deviation of its sense of nearness.
WRONG_ANSWERS = 0.1
BLUR = 0.1
# Seeds are drawn this many at a time, which costs little more than one.
BLOCK = 8


class Easel:
    """Draws scenes without painting them, since the exact reader would only find them again."""

    def __init__(self, pipeline: IconPipeline) -> None:
        self.pipeline = pipeline
        self._scenes: dict[tuple[str, int], Scene] = {}

    def scenes(self, prompt: str, seeds: Sequence[int]) -> list[Scene]:
        blocks = {seed // BLOCK for seed in seeds if (prompt, seed) not in self._scenes}
        if new := [block * BLOCK + n for block in blocks for n in range(BLOCK)]:
            drawn = self.pipeline(
                prompt_embeds=self.pipeline.encode_prompt(prompt)[0] * len(new),
                generator=[torch.Generator().manual_seed(seed) for seed in new],
                output_type="scene",
            ).images
            self._scenes |= {(prompt, seed): scene for seed, scene in zip(new, drawn, strict=True)}
        return [self._scenes[prompt, seed] for seed in seeds]


class IconWorld:
    def __init__(self, target: Task | Scene, replies: Replies, easel: Easel, seed: int) -> None:
        self.start = replies.start
        self.references = int(not isinstance(target, Task))
        self._target = target
        self._replies = replies
        self._easel = easel
        self._chance = Random(seed)
        self._first_seed = BLOCK * seed
        self._taken = {self.start}

    def score(self, prompt: str, seed: int) -> Score:
        scene = self._scene(prompt, seed)
        if not isinstance(self._target, Task):
            # Like a real embedder, it notices places less than it should.
            anywhere = max(nearness(self._target, scene[n:] + scene[:n]) for n in range(len(scene)))
            return Score(score=self._blurred((anywhere + nearness(self._target, scene)) / 2))
        checks = _checks(self._target)
        answers = [
            float(task.is_met_by(scene) != (self._chance.random() < WRONG_ANSWERS))
            for task in checks.values()
        ]
        return mean_of(list(checks), answers)

    def rate(self, prompt: str, seed: int) -> float:
        return round(9 * self._blurred(self.image_truth(prompt, seed))) / 9

    def duel(self, a: tuple[str, int], b: tuple[str, int]) -> float:
        lead = self._blurred(self.image_truth(*a)) - self._blurred(self.image_truth(*b))
        return 1 / (1 + math.exp(-DECISIVENESS * lead - BASE.position_bias))

    def propose(self, work: Rewrite) -> list[str]:
        pool = self._replies.pool(work, self._taken)
        prompts = self._chance.sample(pool, min(work.count, len(pool)))
        self._taken.update(prompts)
        is_screened = work.screened and not self.references
        return [
            prompt for prompt in prompts if not is_screened or keeps_meaning(self.start, prompt)
        ]

    def answer(self, work: Work[Any]) -> object:
        if not isinstance(work, TextSimilarity):
            return ""
        rows = self._easel.pipeline.encode_prompt([work.anchor, *work.prompts])[0]
        anchor, *others = (row.mean(0) for row in rows)
        return [float(torch.cosine_similarity(anchor, other, 0)) for other in others]

    def truth(self, prompt: str) -> float:
        return fmean(map(self._quality, self._easel.scenes(prompt, GRADING_SEEDS)))

    def image_truth(self, prompt: str, seed: int) -> float:
        return self._quality(self._scene(prompt, seed))

    def _quality(self, scene: Scene) -> float:
        target = self._target
        return target.is_met_by(scene) if isinstance(target, Task) else nearness(target, scene)

    def _scene(self, prompt: str, seed: int) -> Scene:
        return self._easel.scenes(prompt, [self._first_seed + seed])[0]

    def _blurred(self, value: float) -> float:
        return min(max(self._chance.gauss(value, BLUR), 0), 1)


def _checks(task: Task) -> dict[str, Task]:
    """A question for each thing, colour, count and place, with its part of the task."""
    checks = {}
    for wanted in task.include:
        name, thing = wanted["class"], {"class": wanted["class"], "count": 1}
        checks[f"Is there a {name}?"] = replace(task, include=[thing], exclude=())
        if colour := wanted.get("color"):
            checks[f"Is the {name} {colour}?"] = replace(task, include=[wanted], exclude=())
        if wanted["count"] > 1:
            checks[f"Are there exactly {wanted['count']} of the {name}?"] = task
        if place := wanted.get("position"):
            checks[f"Is the {name} {place[0]} the {task.include[place[1]]['class']}?"] = task
    return checks
