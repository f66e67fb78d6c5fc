"""One request's calls to the model services: each held for, retried, checked and settled."""

import asyncio
import math
import random
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import Message
from numpy.typing import NDArray

from onbrief.rpc.errors import OnbriefError, Reason
from onbrief.v1.common_pb2 import DescribeRequest, Model
from onbrief.v1.embedder_pb2 import EmbedRequest
from onbrief.v1.generator_pb2 import GenerateRequest, GenerateResponse
from onbrief.v1.judge_pb2 import AnswerRequest
from onbrief.v1.proposer_pb2 import DecomposeRequest, DecomposeResponse, RewriteRequest
from onbrief.v1.run_pb2 import Usage

from .ledger import Amount, Exhausted, Hold, Ledger
from .mesh import Mesh

FREE: Amount = Counter()
ATTEMPTS = 3
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 2.0
DESCRIBE_SECONDS = 10.0
TRANSIENT = {Reason.UNREACHABLE, Reason.NOT_READY, Reason.TIMED_OUT, Reason.INTERNAL}
# A service that answers so did no work. After any other failure the worst case is charged.
REFUSALS = {Reason.OVERLOADED, Reason.NOT_READY, Reason.TEXT_TOO_LONG, Reason.INVALID_INPUT}


class Calls:
    def __init__(self, mesh: Mesh, ledger: Ledger, call_timeout: float) -> None:
        self.ledger = ledger
        self.models: dict[str, Model] = {}
        self.started = time.monotonic()
        self._mesh = mesh
        self._timeout = call_timeout

    def usage(self) -> Usage:
        spent = self.ledger.spent
        usage = Usage(
            images=spent["images"],
            judge_calls=spent["judge_calls"],
            llm_tokens=spent["llm_tokens"],
            embeddings=spent["embeddings"],
            cost=float(self.ledger.cost(spent)),
        )
        usage.elapsed.FromMilliseconds(int((time.monotonic() - self.started) * 1000))
        return usage

    async def pin_models(self, services: Iterable[str]) -> None:
        """Notes each service's model. An answer from any other model is then an error."""
        for name in services:
            answer = await self._mesh.call(name, "Describe", DescribeRequest(), DESCRIBE_SECONDS)
            self.models[name] = answer.model

    async def generate(self, prompt: str, seed: int, hold: Hold) -> GenerateResponse:
        request = GenerateRequest(prompt=prompt, seed=seed)
        response: GenerateResponse = await self._call(
            "generator", "Generate", request, Counter(images=1), hold
        )
        return response

    async def answer(
        self, image: bytes, questions: Sequence[str], hold: Hold | None
    ) -> list[float]:
        request = AnswerRequest(image=image, questions=questions)
        response = await self._call("judge", "Answer", request, Counter(judge_calls=1), hold)
        answers = list(response.probabilities)
        if len(answers) != len(questions) or not all(0 <= answer <= 1 for answer in answers):
            raise _bad_reply("judge")
        return answers

    async def embed(self, request: EmbedRequest, hold: Hold | None = None) -> NDArray[np.float64]:
        """A row for each text, then each image. The product of two rows is their similarity."""
        count = len(request.texts) + len(request.images)
        response = await self._call("embedder", "Embed", request, Counter(embeddings=count), hold)
        rows = [list(vector.values) for vector in (*response.texts, *response.images)]
        if len(rows) != count or not all(row and np.isfinite(row).all() for row in rows):
            raise _bad_reply("embedder")
        return np.asarray(np.array(rows) * math.sqrt(response.similarity_scale))

    async def decompose(self, brief: str) -> DecomposeResponse:
        response: DecomposeResponse = await self._propose(DecomposeRequest(brief=brief))
        if not response.checks or not response.noun_phrases:
            raise _bad_reply("proposer")
        return response

    async def rewrite(self, request: RewriteRequest) -> list[str]:
        return list((await self._propose(request)).prompts)

    async def quote(self, request: DecomposeRequest | RewriteRequest) -> Amount:
        """The most that the proposer could spend on a request. Asking is free."""
        quote = type(request)(quote_only=True)
        quote.MergeFromString(request.SerializeToString())
        return _amount((await self._attempts("proposer", _method(request), quote, FREE)).usage)

    async def _propose(self, request: DecomposeRequest | RewriteRequest) -> Any:
        return await self._call("proposer", _method(request), request, await self.quote(request))

    async def _call(
        self, service: str, method: str, request: Message, worst: Amount, hold: Hold | None = None
    ) -> Any:
        response = await self._attempts(service, method, request, worst, hold)
        if response.model != self.models[service]:
            raise OnbriefError(
                Reason.MODEL_CHANGED,
                f"the {service}'s model changed under the run, so scores no longer compare; "
                "start a new run",
            )
        return response

    async def _attempts(
        self,
        service: str,
        method: str,
        request: Message,
        worst: Amount,
        hold: Hold | None = None,
    ) -> Any:
        failures, pause, patience = 0, FIRST_PAUSE_SECONDS, time.monotonic() + self._timeout
        last: OnbriefError | None = None
        while True:
            try:
                return await self._attempt(service, method, request, worst, hold)
            except Exhausted as short:
                # With no budget for a retry, the cause worth reporting is still the failure.
                raise (last or short) from None
            except OnbriefError as error:
                busy = error.reason is Reason.OVERLOADED and time.monotonic() < patience
                failures, last = failures + (not busy), error
                if not busy and (error.reason not in TRANSIENT or failures == ATTEMPTS):
                    raise
            await asyncio.sleep(random.uniform(pause, 2 * pause))
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def _attempt(
        self, service: str, method: str, request: Message, worst: Amount, out_of: Hold | None
    ) -> Any:
        hold, spent = self.ledger.hold(worst, out_of), worst
        try:
            response = await self._mesh.call(service, method, request, self._timeout)
            spent = FREE if worst is FREE else _amount(response.usage)
            return response
        except OnbriefError as error:
            if error.reason in REFUSALS:
                spent = FREE
            raise
        finally:
            hold.settle(spent)


def _method(request: DecomposeRequest | RewriteRequest) -> str:
    return type(request).__name__.removesuffix("Request")


def _amount(usage: Message) -> Amount:
    return Counter({field.name: count for field, count in usage.ListFields()})


def _bad_reply(service: str) -> OnbriefError:
    return OnbriefError(Reason.BAD_REPLY, f"the {service}'s reply is unreadable; see its log")
