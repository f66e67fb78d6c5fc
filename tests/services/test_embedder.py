import numpy as np
import pytest
from PIL import Image

from onbrief.services.embedder.dual_encoder import DualEncoder

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def encoder(demo):
    return DualEncoder(demo.embedder)


def texts(encoder, *given):
    return np.array(encoder.embed_texts(list(given), lambda: None))


def test_a_vector_depends_on_neither_its_batch_nor_letter_case(encoder):
    [alone], [_, together] = texts(encoder, "Red Mug"), texts(encoder, "long " * 200, "red mug")
    assert together == pytest.approx(alone)
    assert np.linalg.norm(alone) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("opening", ["an advert " * 50, "広告" * 200])
def test_the_end_of_a_long_text_counts(encoder, opening):
    red, blue = texts(encoder, f"{opening} red mug", f"{opening} blue mug")
    assert red @ blue < 0.9999


def test_a_banner_is_seen_to_its_ends(encoder):
    banners = [Image.new("RGB", (728, 90), "white") for _ in "ab"]
    banners[0].paste("red", (0, 0, 200, 90))
    banners[1].paste("blue", (0, 0, 200, 90))
    images = np.array(encoder.embed_images(banners, lambda: None))
    assert (images @ texts(encoder, "red and white", "blue and white").T).argmax(1).tolist() == [
        0,
        1,
    ]
