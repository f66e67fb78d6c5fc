"""EmbedderService."""

import asyncio

import grpc
from PIL import Image

from onbrief.rpc.limits import MAX_CHECKS, MAX_IMAGES, require_range, require_text
from onbrief.v1 import embedder_pb2_grpc
from onbrief.v1.common_pb2 import CallUsage
from onbrief.v1.embedder_pb2 import EmbedRequest, EmbedResponse, Vector

from ..images import read_image
from ..profile import EmbedderSettings
from ..runtime.batcher import Batcher, on_model_thread
from ..runtime.service import ModelService
from .dual_encoder import DualEncoder


class Embedder(ModelService, embedder_pb2_grpc.EmbedderServiceServicer):
    name = "embedder"
    api = "onbrief.v1.EmbedderService"

    def __init__(self, settings: EmbedderSettings) -> None:
        super().__init__(settings.capacity)
        self._settings = settings

    def register(self, server: grpc.aio.Server) -> None:
        embedder_pb2_grpc.add_EmbedderServiceServicer_to_server(self, server)

    async def load(self) -> None:
        encoder = await on_model_thread(lambda: DualEncoder(self._settings))
        self.model = encoder.model
        self._similarity_scale = encoder.similarity_scale
        most = self._settings.max_batch
        self._texts = Batcher[str, list[float]](self.name, encoder.embed_texts, most)
        self._images = Batcher[Image.Image, list[float]](self.name, encoder.embed_images, most)

    async def check(self) -> None:
        await self._images.submit(Image.new("RGB", (32, 32)))

    async def Embed(self, request: EmbedRequest, context: object) -> EmbedResponse:
        require_range("the number of texts", len(request.texts), 0, MAX_CHECKS)
        require_range("the number of images", len(request.images), 0, MAX_IMAGES)
        for text in request.texts:
            require_text("a text", text)
        images = [await asyncio.to_thread(read_image, data) for data in request.images]
        embedded = await asyncio.gather(
            *map(self._texts.submit, request.texts), *map(self._images.submit, images)
        )
        vectors = [Vector(values=values) for values in embedded]
        return EmbedResponse(
            texts=vectors[: len(request.texts)],
            images=vectors[len(request.texts) :],
            model=self.model,
            similarity_scale=self._similarity_scale,
            usage=CallUsage(embeddings=len(vectors)),
        )
