"""Any diffusers text-to-image pipeline behind one call. Runs inside Triton and out of it."""

import inspect
from typing import Any

import diffusers
import numpy as np
import torch
from numpy.typing import NDArray

from onbrief.rpc.errors import OnbriefError, Reason
from onbrief.v1.common_pb2 import Model

from .. import hub, inference
from ..profile import GeneratorSettings
from ..runtime.batcher import Checkpoint
from .drawing import ICON_MODEL, Drawing, Order
from .icons.catalog import WEIGHTS
from .icons.pipeline import IconPipeline

diffusers.logging.set_verbosity_error()
diffusers.logging.disable_progress_bar()


class Pipeline:
    def __init__(self, settings: GeneratorSettings) -> None:
        with hub.loading(settings.model):
            self.model, self._pipeline = _load(settings)
        self._pipeline.to(inference.device()).set_progress_bar_config(disable=True)
        self._parameters = inspect.signature(self._pipeline.__call__).parameters
        self._options = self._accepted_options(settings)
        self._tokenizer, most = self._longest_reader()
        self._max_prompt_tokens = settings.max_prompt_tokens or most

    def draw(self, orders: list[Order], checkpoint: Checkpoint) -> list[Drawing | OnbriefError]:
        refusals = [self._refusal(order.prompt) for order in orders]
        accepted = [order for order, refusal in zip(orders, refusals, strict=True) if not refusal]
        images = iter(self._denoise(accepted, checkpoint) if accepted else ())
        note = getattr(self._pipeline, "note", lambda _: "")
        return [
            refusal or Drawing(_to_pixels(next(images)), self.model, note(order.prompt))
            for order, refusal in zip(orders, refusals, strict=True)
        ]

    def _denoise(self, orders: list[Order], checkpoint: Checkpoint) -> Any:
        def after_step(*_: object) -> dict[str, object]:
            checkpoint()
            return {}

        options: dict[str, object] = dict(self._options)
        if "callback_on_step_end" in self._parameters:
            options["callback_on_step_end"] = after_step
        return self._pipeline(
            prompt=[order.prompt for order in orders],
            # One generator an image, on the CPU: neither batch nor device changes its noise.
            generator=[torch.Generator().manual_seed(order.seed) for order in orders],
            output_type="np",
            **options,
        ).images

    def _accepted_options(self, settings: GeneratorSettings) -> dict[str, float]:
        wanted = {
            "num_inference_steps": settings.steps,
            "guidance_scale": settings.guidance,
            "width": settings.width,
            "height": settings.height,
        }
        options = {name: value for name, value in wanted.items() if value is not None}
        if refused := sorted(options.keys() - self._parameters.keys()):
            raise OnbriefError(
                Reason.INVALID_PROFILE,
                f"the model {settings.model} takes no {' or '.join(refused)}; "
                "remove that from the profile's [generator]",
            )
        return options

    def _longest_reader(self) -> tuple[Any, int]:
        """Of several text encoders, the last reads the most; the others only summarise."""
        names = sorted(name for name in self._pipeline.components if name.startswith("tokenizer"))
        tokenizer = [found for name in names if (found := getattr(self._pipeline, name))][-1]
        length = self._parameters.get("max_sequence_length")
        return tokenizer, (length and length.default) or tokenizer.model_max_length

    def _refusal(self, prompt: str) -> OnbriefError | None:
        tokens = len(self._tokenizer(prompt, split_special_tokens=True).input_ids)
        if tokens <= self._max_prompt_tokens:
            return None
        return OnbriefError(
            Reason.TEXT_TOO_LONG,
            f"the prompt has {tokens} tokens and the model {self.model.name} reads "
            f"{self._max_prompt_tokens}; shorten it, or give a shorter start prompt",
        )


def _load(settings: GeneratorSettings) -> tuple[Model, Any]:
    if settings.model == ICON_MODEL:
        return Model(name=ICON_MODEL, revision=hub.fingerprint(WEIGHTS)), IconPipeline.bundled()
    model = hub.resolve(settings.model, "model_index.json")
    return model, diffusers.DiffusionPipeline.from_pretrained(
        model.name, revision=model.revision, dtype=inference.dtype(settings)
    )


def _to_pixels(image: NDArray[np.float32]) -> NDArray[np.uint8]:
    """A picture with any NaN in it comes out black, and so is flagged like a black one."""
    if not np.isfinite(image).all():
        return np.zeros(image.shape, np.uint8)
    return np.asarray((image.clip(0, 1) * 255).round(), np.uint8)
