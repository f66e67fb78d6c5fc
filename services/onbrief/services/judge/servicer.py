"""JudgeService."""

import asyncio

import grpc
from PIL import Image

from onbrief.rpc.limits import MAX_CHECKS, MAX_TEXT_CHARACTERS, require_range, require_text
from onbrief.v1 import judge_pb2_grpc
from onbrief.v1.common_pb2 import CallUsage
from onbrief.v1.judge_pb2 import AnswerRequest, AnswerResponse

from ..images import read_image
from ..profile import JudgeSettings
from ..runtime.batcher import Batcher, on_model_thread
from ..runtime.service import ModelService
from .blip import BlipJudge, Inquiry


class Judge(ModelService, judge_pb2_grpc.JudgeServiceServicer):
    name = "judge"
    api = "onbrief.v1.JudgeService"

    def __init__(self, settings: JudgeSettings) -> None:
        super().__init__(settings.capacity)
        self._settings = settings

    def register(self, server: grpc.aio.Server) -> None:
        judge_pb2_grpc.add_JudgeServiceServicer_to_server(self, server)

    async def load(self) -> None:
        judge = await on_model_thread(lambda: BlipJudge(self._settings))
        self.model = judge.model
        self._batcher = Batcher[Inquiry, list[float]](
            self.name, judge.answer, self._settings.max_batch
        )

    async def check(self) -> None:
        await self._batcher.submit(Inquiry(Image.new("RGB", (32, 32)), ["Is it dark?"]))

    async def Answer(self, request: AnswerRequest, context: object) -> AnswerResponse:
        require_range("the number of questions", len(request.questions), 1, MAX_CHECKS)
        for question in request.questions:
            # A question may quote a whole brief.
            require_text("a question", question, 2 * MAX_TEXT_CHARACTERS)
        image = await asyncio.to_thread(read_image, request.image)
        probabilities = await self._batcher.submit(Inquiry(image, list(request.questions)))
        return AnswerResponse(
            probabilities=probabilities, model=self.model, usage=CallUsage(judge_calls=1)
        )
