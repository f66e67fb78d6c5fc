"""What a generator back end takes and gives."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from onbrief.v1.common_pb2 import Model

# The profile's name for the bundled icon model.
ICON_MODEL = "icons"


class Order(NamedTuple):
    prompt: str
    seed: int


@dataclass(frozen=True)
class Drawing:
    # Height x width x RGB.
    pixels: NDArray[np.uint8]
    model: Model
    note: str


class Backend(Protocol):
    async def draw(self, order: Order) -> Drawing: ...

    async def describe(self) -> Model:
        """Raises if the process that holds the pipeline is not there to answer."""
