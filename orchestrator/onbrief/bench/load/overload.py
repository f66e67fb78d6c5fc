"""Deadline-bound calls that arrive at random, whether or not earlier ones have been answered."""

import asyncio
import time
from random import Random
from statistics import fmean
from typing import NamedTuple

import grpc
import numpy as np

from onbrief.rpc.channels import CHANNEL_OPTIONS
from onbrief.rpc.errors import OnbriefError
from onbrief.v1.optimizer_pb2 import OptimizeRequest
from onbrief.v1.optimizer_pb2_grpc import OptimizerServiceStub
from onbrief.v1.run_pb2 import Budget, Run

from ..deployment import Deployment
from ..options import Figures, Options
from ..paced import Speed

GENERATOR = Speed(seconds=0.1, slots=4)
OTHERS = {"judge": Speed(0.03, 8), "embedder": Speed(0.005, 8), "proposer": Speed(0.1, 16)}
IMAGES, DEADLINE_SECONDS = 4, 2.0
# In calls a second.
CAPACITY = GENERATOR.slots / GENERATOR.seconds / IMAGES
# Of capacity: the loads among which the peak is looked for.
LOADS = (0.8, 1.0, 1.25)


class Answer(NamedTuple):
    seconds: float
    run: Run | None = None
    error: OnbriefError | None = None

    @property
    def is_refusal(self) -> bool:
        refused = self.error and self.error.code is grpc.StatusCode.RESOURCE_EXHAUSTED
        return bool(refused and self.error and self.error.retry_after)

    @property
    def is_useful(self) -> bool:
        is_judged = self.run and any(image.HasField("score") for image in self.run.images)
        return bool(is_judged) and self.seconds <= DEADLINE_SECONDS


def run(options: Options) -> Figures:
    calls = 200 if options.quick else 2000
    with Deployment(options.profile.storage.folder / "overload") as deployment:
        deployment.start_services(generator=[GENERATOR], **{n: [s] for n, s in OTHERS.items()})
        address = deployment.start_orchestrator().address
        # The overload comes first, so that it meets a server that has learned nothing.
        answers, rate = asyncio.run(_offer(address, 2 * CAPACITY, calls))
        gentler = [asyncio.run(_offer(address, load * CAPACITY, calls // 8)) for load in LOADS]
        receipts = deployment.receipts()
    admitted = [answer for answer in answers if not answer.is_refusal]
    refusals = [1000 * answer.seconds for answer in answers if answer.is_refusal] or [np.nan]
    runs = [answer.run for answer in answers if answer.run]
    return {
        "calls": len(answers),
        "admitted": len(admitted),
        "on_time": fmean(answer.is_useful for answer in admitted),
        "overspent": sum(receipts[run.id, "Generate"] > IMAGES for run in runs),
        "useful_a_second": rate,
        "useful_share_of_peak": rate / max(rate, *(own for _, own in gentler)),
        "useful_share_of_capacity": rate / CAPACITY,
        "images_a_call": fmean(run.usage.images for run in runs),
        "refusal_ms_median": float(np.median(refusals)),
        "refusal_ms_p99": float(np.quantile(refusals, 0.99)),
        "refusal_ms_most": max(refusals),
        "refused_below_capacity": fmean(answer.is_refusal for answer in gentler[0][0]),
    }


async def _offer(address: str, rate: float, calls: int) -> tuple[list[Answer], float]:
    """Also returns the useful answers a second."""
    chance, tasks = Random(0), []
    async with grpc.aio.insecure_channel(address, CHANNEL_OPTIONS) as channel:
        await channel.channel_ready()
        stub = OptimizerServiceStub(channel)

        async def call(number: int) -> Answer:
            request = OptimizeRequest(brief=f"thing {number}", budget=Budget(max_images=IMAGES))
            sent = time.monotonic()
            try:
                run = await stub.Optimize(request, timeout=DEADLINE_SECONDS)
            except grpc.aio.AioRpcError as failure:
                error = OnbriefError.from_rpc(failure, "orchestrator", address)
                return Answer(time.monotonic() - sent, error=error)
            return Answer(time.monotonic() - sent, run)

        started = due = time.monotonic()
        for number in range(calls):
            due += chance.expovariate(rate)
            await asyncio.sleep(due - time.monotonic())
            tasks.append(asyncio.create_task(call(number)))
        answers = await asyncio.gather(*tasks)
    return answers, sum(answer.is_useful for answer in answers) / (time.monotonic() - started)
