"""One request's calls to the model services: each held for, retried, checked and settled."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
from cachetools import LRUCache
from google.protobuf.message import Message
from numpy.typing import NDArray

from onbrief.rpc.errors import OnbriefError, Reason
from onbrief.services.profile import REWRITER, VISION, Profile, service_of, services_for
from onbrief.services.runtime import metrics
from onbrief.services.runtime.caller import TENANT
from onbrief.v1.common_pb2 import Ability, DescribeRequest, Description, Model
from onbrief.v1.embedder_pb2 import EmbedRequest, EmbedResponse
from onbrief.v1.generator_pb2 import GenerateRequest, GenerateResponse
from onbrief.v1.judge_pb2 import AnswerRequest, DuelRequest, Line, RateRequest, ReadRequest
from onbrief.v1.proposer_pb2 import (
    CaptionRequest,
    CritiqueRequest,
    DetectRequest,
    ExtractSpecRequest,
    RewriteRequest,
)
from onbrief.v1.run_pb2 import Budget, Usage
from onbrief.v1.spec_pb2 import Spec, Thing

from .image_store import image_id
from .ledger import FREE, IMAGE, JUDGE_CALL, RESOURCES, Amount, BudgetExceeded, Ledger, Reservation
from .mesh import Mesh, Undelivered
from .replies import require_sound
from .single_flight import SingleFlight

ATTEMPTS = 3
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 2.0
DESCRIBE_SECONDS = 10.0
TRANSIENT = {Reason.UNREACHABLE, Reason.TIMED_OUT, Reason.INTERNAL, Reason.BAD_REPLY}
# These pass by themselves, so they are waited out for as long as a call may take.
BUSY = {Reason.OVERLOADED, Reason.NOT_READY}
# A service that answers so did no work. After any other failure the worst case is charged.
REFUSALS = {
    Reason.OVERLOADED,
    Reason.NOT_READY,
    Reason.TEXT_TOO_LONG,
    Reason.UNREADABLE_LANGUAGE,
    Reason.INVALID_INPUT,
    Reason.INVALID_PROFILE,
    Reason.MODEL_UNAVAILABLE,
}

Proposal = ExtractSpecRequest | DetectRequest | RewriteRequest | CaptionRequest | CritiqueRequest


class Calls:
    def __init__(self, mesh: Mesh, budget: Budget, profile: Profile) -> None:
        self.ledger = Ledger(budget, profile.prices)
        self.started = time.monotonic()
        # Both by role.
        self.models: dict[str, Model] = {}
        self.abilities: dict[str, Collection[Ability.ValueType]] = {}
        # The latest failure of any attempt, including those that were then retried.
        self.last_setback: OnbriefError | None = None
        # What the caller should know, and who is told of each as it comes.
        self.notes: list[str] = []
        self.on_note: Callable[[str], None] = lambda _: None
        # The worst case of the calls under way.
        self.in_flight: Amount = Counter()
        # Awaited before a paid call leaves. A stored run writes down what it may be about to spend.
        self.before_spending: Callable[[], Awaitable[None]] | None = None
        self._is_closed = False
        self._views = SingleFlight[str, NDArray[np.float64]](
            LRUCache(2 * profile.orchestrator.concurrency)
        )
        self._mesh = mesh
        self._timeout = profile.orchestrator.call_timeout

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self.on_note(text)

    def carry_over(self, usage: Usage) -> None:
        """Goes on from what another replica spent."""
        self.ledger.spent += Counter({resource: getattr(usage, resource) for resource in RESOURCES})
        self.started -= usage.elapsed.ToNanoseconds() / 1e9

    def close(self) -> None:
        """Calls under way finish, and no other ever starts."""
        self._is_closed = True

    def usage(self, at_worst: bool = False) -> Usage:
        spent = self.ledger.spent + self.in_flight if at_worst else self.ledger.spent
        usage = Usage(
            images=spent["images"],
            judge_calls=spent["judge_calls"],
            llm_tokens=spent["llm_tokens"],
            embeddings=spent["embeddings"],
            cost=float(self.ledger.cost(spent)),
        )
        usage.elapsed.FromMilliseconds(int((time.monotonic() - self.started) * 1000))
        return usage

    async def describe(self, service: str) -> Description:
        request = DescribeRequest()
        described: Description = await self._mesh.call(
            service, "Describe", request, DESCRIBE_SECONDS, partial(require_sound, service, request)
        )
        return described

    async def pin_models(self, roles: Collection[str]) -> None:
        """Notes each role's model. An answer from any other model is then an error."""
        described = {service: await self.describe(service) for service in services_for(roles)}
        for role in roles:
            service = described[service_of(role)]
            special = {VISION: service.vision_model, REWRITER: service.rewriter}
            own = special.get(role.removeprefix(service_of(role)))
            self.models[role] = own if own and own.name else service.model
            self.abilities[role] = service.abilities

    async def generate(
        self, request: GenerateRequest, reservation: Reservation | None
    ) -> GenerateResponse:
        response: GenerateResponse = await self._call("generator", request, IMAGE, reservation)
        return response

    async def answer(
        self, image: bytes, questions: Sequence[str], reservation: Reservation | None
    ) -> list[float]:
        response = await self._judge(AnswerRequest(image=image, questions=questions), reservation)
        return list(response.probabilities)

    async def rate(self, request: RateRequest, reservation: Reservation | None) -> float:
        return float((await self._judge(request, reservation)).rating)

    async def duel(self, request: DuelRequest, reservation: Reservation | None) -> float:
        return float((await self._judge(request, reservation)).probability_a)

    async def read(self, image: bytes) -> Sequence[Line]:
        return list((await self._attempts("judge", ReadRequest(image=image), FREE)).lines)

    async def embed(
        self, request: EmbedRequest, reservation: Reservation | None = None
    ) -> tuple[NDArray[np.float64], EmbedResponse]:
        """A row of unit length for each text, then each image."""
        count = len(request.texts) + len(request.images)
        role = "embedder" + VISION * request.for_likeness
        response = await self._call(role, request, Counter(embeddings=count), reservation)
        return np.array([row.values[:] for row in (*response.texts, *response.images)]), response

    async def look_at(self, image: bytes, reservation: Reservation | None) -> NDArray[np.float64]:
        """Its embedding beside texts, made once for the gate, the scorer and the variants."""

        async def embed() -> NDArray[np.float64]:
            return np.asarray((await self.embed(EmbedRequest(images=[image]), reservation))[0][0])

        return await self._views.once(image_id(image), embed)

    async def extract_spec(self, brief: str) -> Spec:
        spec: Spec = (await self._propose(ExtractSpecRequest(brief=brief))).spec
        return spec

    async def detect(self, reference: bytes) -> list[Thing]:
        return list((await self._propose(DetectRequest(references=[reference]))).things)

    async def rewrite(self, request: RewriteRequest) -> list[str]:
        return list((await self._propose(request)).prompts)

    async def caption(self, request: CaptionRequest) -> str:
        return str((await self._propose(request)).prompt)

    async def critique(self, request: CritiqueRequest) -> str:
        return str((await self._propose(request)).feedback)

    async def quote(self, request: Proposal) -> Amount:
        """The most that the proposer could spend on a request. Asking is free."""
        quote = type(request)(quote_only=True)
        quote.MergeFromString(request.SerializeToString())
        return _amount((await self._attempts("proposer", quote, FREE)).usage)

    async def _propose(self, request: Proposal) -> Any:
        role = "proposer" + VISION * bool(getattr(request, "references", None))
        role += REWRITER * getattr(request, "one_pass", False)
        return await self._call(role, request, await self.quote(request))

    async def _judge(self, request: Message, reservation: Reservation | None) -> Any:
        response = await self._call("judge", request, JUDGE_CALL, reservation)
        if response.hard:
            self.note(
                "The judge gives no probabilities, so each of its verdicts is all or nothing."
            )
        return response

    async def _call(
        self, role: str, request: Message, worst: Amount, reservation: Reservation | None = None
    ) -> Any:
        service = service_of(role)
        response = await self._attempts(service, request, worst, reservation)
        if response.model != self.models[role]:
            raise model_changed(service)
        return response

    async def _attempts(
        self, service: str, request: Message, worst: Amount, reservation: Reservation | None = None
    ) -> Any:
        failures, pause, patience = 0, FIRST_PAUSE_SECONDS, time.monotonic() + self._timeout
        last: OnbriefError | None = None
        while True:
            try:
                return await self._attempt(service, request, worst, reservation)
            except BudgetExceeded as short:
                # With no budget for a retry, the cause worth reporting is still the failure.
                raise (last or short) from None
            except OnbriefError as error:
                busy = error.reason in BUSY or isinstance(error, Undelivered)
                failures, last, wait = failures + (not busy), error, error.retry_after or 0
                self.last_setback = error
                hopeless = not busy and (error.reason not in TRANSIENT or failures == ATTEMPTS)
                if hopeless or ((busy or wait) and time.monotonic() + wait > patience):
                    raise
            await asyncio.sleep(wait + random.uniform(pause, 2 * pause))
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def _attempt(
        self, service: str, request: Message, worst: Amount, out_of: Reservation | None
    ) -> Any:
        if self._is_closed:
            await asyncio.Future()
        reservation, spent = self.ledger.reserve(worst, out_of), FREE
        self.in_flight += worst
        try:
            if worst and self.before_spending:
                await self.before_spending()
            spent, method = worst, type(request).__name__.removesuffix("Request")
            vet = partial(require_sound, service, request)
            response = await self._mesh.call(service, method, request, self._timeout, vet)
            spent = FREE if worst is FREE else _amount(response.usage)
            return response
        except OnbriefError as error:
            if error.reason in REFUSALS or isinstance(error, Undelivered):
                spent = FREE
            raise
        finally:
            self.in_flight -= worst
            reservation.settle(spent)
            for resource, count in (*spent.items(), ("cost", float(self.ledger.cost(spent)))):
                metrics.SPENT.labels(resource, TENANT.get()).inc(count)


def model_changed(role: str) -> OnbriefError:
    return OnbriefError(
        Reason.MODEL_CHANGED,
        f"the {role}'s model changed under the run, so scores no longer compare; start a new run",
    )


def _amount(usage: Message) -> Amount:
    return Counter({field.name: count for field, count in usage.ListFields()})
