import numpy as np
from PIL import Image, ImageDraw

from onbrief.services.proposer.regions import separate_objects


def discs(*placed, ground="white"):
    image = Image.new("RGB", (600, 400), ground)
    for colour, centre in placed:
        ImageDraw.Draw(image).circle(centre, 50, colour)
    return image


def test_objects_on_a_plain_ground_have_their_colours_and_places():
    image = discs(("blue", (500, 80)), ("red", (100, 200)), ("black", (300, 330)), ground="beige")
    assert [(region.colour, region.place) for region in separate_objects(image)] == [
        ("blue", "in the top right"),
        ("red", "on the left"),
        ("black", "at the bottom"),
    ]


def test_an_object_of_two_colours_is_given_neither():
    image = discs(("blue", (100, 200)), ("red", (160, 200)), ("green", (500, 200)))
    assert [region.colour for region in separate_objects(image)] == ["", "green"]


def test_a_busy_picture_or_a_single_object_is_left_to_the_caption():
    busy = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 20, 3), "uint8"))
    assert separate_objects(busy) == separate_objects(discs(("red", (300, 200)))) == []
