"""A real proposer's replies, kept on disk and shared by every strategy and repeat.

A reply costs seconds and an icon milliseconds, so they are pooled by the prompt that they rewrite.
A target has a fixed number of real calls. After those, a prompt with no pool of its own borrows
that of the prompt most like it.
"""

import asyncio
import json
from pathlib import Path
from typing import Any

from onbrief.orchestrator.engine.executor import history_of
from onbrief.orchestrator.strategies.base import Settings
from onbrief.orchestrator.strategies.work import Rewrite
from onbrief.services.proposer.servicer import Proposer
from onbrief.v1.proposer_pb2 import CaptionRequest, RewriteRequest

REPLY_SIZE = 24


class Replies:
    def __init__(
        self,
        file: Path,
        proposer: Proposer,
        runner: asyncio.Runner,
        target: RewriteRequest,
        calls: int,
    ) -> None:
        self._file = file
        self._proposer = proposer
        self._runner = runner
        self._target = target
        self._most_calls = calls
        self._kept = json.loads(file.read_bytes()) if file.exists() else self._begun()
        self.start: str = self._kept["start"]

    def pool(self, work: Rewrite, taken: set[str]) -> list[str]:
        """The rewrites that a run has not had yet."""
        parent = work.history[-1].prompt if work.history else ""
        pools: dict[str, list[str]] = self._kept["pools"]
        is_short = len(set(pools.get(parent, ())) - taken) < work.count
        # The last call is kept for a proposer that is shown nothing.
        calls_left = self._most_calls - self._kept["calls"] - (bool(parent) and "" not in pools)
        if is_short and calls_left > 0:
            pools[parent] = list(dict.fromkeys([*pools.get(parent, ()), *self._ask(work)]))
            self._kept["calls"] += 1
            self._save(self._kept)
        nearest_first = sorted(pools, key=lambda other: (other != parent, -_overlap(other, parent)))
        found: list[str] = []
        for other in nearest_first[: None if parent else 1]:
            if len(found) < work.count:
                found += [prompt for prompt in pools[other] if prompt not in {*taken, *found}]
        return found

    def _ask(self, work: Rewrite) -> list[str]:
        request = RewriteRequest(
            history=history_of(work),
            count=REPLY_SIZE,
            temperature=Settings.temperature,
            additions=Settings.additions,
            caption=self.start * bool(self._target.references),
            seed=self._kept["calls"],
        )
        request.MergeFrom(self._target)
        return list(self._runner.run(self._proposer.Rewrite(request, None)).prompts)

    def _begun(self) -> Any:
        start = self._target.brief
        if references := self._target.references:
            request = CaptionRequest(references=references)
            start = self._runner.run(self._proposer.Caption(request, None)).prompt
        return {"start": start, "calls": 0, "pools": {}}

    def _save(self, kept: object) -> None:
        partial = self._file.with_suffix(".partial")
        partial.write_text(json.dumps(kept), "utf-8")
        partial.replace(self._file)


def _overlap(one: str, other: str) -> float:
    first, second = set(one.lower().split()), set(other.lower().split())
    return len(first & second) / max(len(first | second), 1)
