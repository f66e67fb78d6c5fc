"""A CLIP or SigLIP model."""

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModelForZeroShotImageClassification, AutoProcessor

from .. import hub, inference
from ..profile import EmbedderSettings
from ..runtime.batcher import Checkpoint

# CLIPScore's published factor is 2.5. SigLIP's cosines for a good match are about half of CLIP's.
CLIP_SCALE, SIGLIP_SCALE = 2.5, 5.0


class DualEncoder:
    def __init__(self, settings: EmbedderSettings) -> None:
        self.model = hub.resolve(settings.model)
        self._network = inference.load_weights(
            AutoModelForZeroShotImageClassification, self.model, settings
        )
        self._processor = inference.load_processor(AutoProcessor, self.model)
        self._tokens = self._network.config.text_config.max_position_embeddings
        self._side = self._network.config.vision_config.image_size
        is_siglip = self._network.config.model_type.startswith("siglip")
        self.similarity_scale = SIGLIP_SCALE if is_siglip else CLIP_SCALE

    def embed_images(self, images: list[Image.Image], _: Checkpoint) -> list[list[float]]:
        # Made square here, since CLIP's processor would crop a banner to its middle.
        squares = [image.resize((self._side, self._side)) for image in images]
        pixels = self._processor.image_processor(squares, return_tensors="pt").pixel_values
        with torch.inference_mode():
            features = self._network.get_image_features(
                pixel_values=pixels.to(self._network.device, self._network.dtype)
            )
        vectors: list[list[float]] = normalize(features.pooler_output.float()).tolist()
        return vectors

    def embed_texts(self, texts: list[str], checkpoint: Checkpoint) -> list[list[float]]:
        vectors = []
        for text in texts:
            checkpoint()
            vectors.append(normalize(self._embed_pieces(text).mean(0), dim=0).tolist())
        return vectors

    def _embed_pieces(self, text: str) -> Tensor:
        # SigLIP was trained on lower case padded to full length; CLIP minds neither.
        tokens = self._processor.tokenizer(
            self._pieces(text.lower()),
            padding="max_length",
            max_length=self._tokens,
            split_special_tokens=True,
            return_tensors="pt",
        )
        with torch.inference_mode():
            features = self._network.get_text_features(tokens.input_ids.to(self._network.device))
        return normalize(features.pooler_output.float())

    def _pieces(self, text: str) -> list[str]:
        """Halves a text until each piece fits, so that its end counts as much as its start."""
        tokens = self._processor.tokenizer(text, split_special_tokens=True).input_ids
        if len(tokens) <= self._tokens:
            return [text]
        middle = len(text) // 2
        space = text.rfind(" ", middle // 2 + 1, middle)
        cut = space if space > 0 else middle
        return self._pieces(text[:cut]) + self._pieces(text[cut:])
