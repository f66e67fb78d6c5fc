"""Where a run puts its image files."""

import hashlib
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, nullcontext


def image_id(file: bytes) -> str:
    return hashlib.sha256(file).hexdigest()[:20]


class ImageStore:
    """In memory, for a run that stores nothing. A stored run's store extends it."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def room_for_one(self) -> AbstractAsyncContextManager[None]:
        """Held from before an image is drawn until it is scored."""
        return nullcontext()

    async def put(self, image: str, file: bytes) -> None:
        self.files[image] = file

    async def get(self, image: str) -> bytes:
        return self.files[image]

    def keep_only(self, images: Collection[str]) -> None:
        self.files = {image: file for image, file in self.files.items() if image in images}
