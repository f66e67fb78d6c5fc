"""Turns a scene into pixels, and pixels back into exactly that scene."""

from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .catalog import CELLS, COLOURS, GRID, OBJECTS, TINTS, WEIGHTS, Icon, Scene

GLYPH = 56
# An icon sits up to this many pixels from its cell's corner, so that seeds differ as pictures do.
PLAY = 8
CELL = GLYPH + PLAY
SIDE = GRID * CELL
BACKGROUND = (205, 205, 205)
ATLAS = WEIGHTS / "glyphs.png"

Pixels = NDArray[np.uint8]


def paint(scene: Scene, offsets: Sequence[Sequence[int]]) -> Pixels:
    """`offsets` gives each cell's (down, across) in 0..PLAY."""
    picture = np.full((SIDE, SIDE, 3), BACKGROUND, np.uint8)
    for cell, (icon, (down, across)) in enumerate(zip(scene, offsets, strict=True)):
        _window(picture, cell, down, across)[:] = _tiles()[icon]
    return picture


def read(image: Image.Image) -> Scene:
    """The exact reader: the nearest tile to each cell, wherever in the cell it sits."""
    picture = np.asarray(image.convert("RGB").resize((SIDE, SIDE)))
    icons, templates, lengths = _templates()
    scene = []
    for cell in range(CELLS):
        offsets = product(range(PLAY + 1), repeat=2)
        windows = _features([_window(picture, cell, *offset) for offset in offsets])
        distances = (windows**2).sum(1)[:, None] - 2 * windows @ templates.T + lengths
        scene.append(icons[distances.min(0).argmin()])
    return tuple(scene)


def _window(picture: Pixels, cell: int, down: int, across: int) -> Pixels:
    top, left = cell // GRID * CELL + down, cell % GRID * CELL + across
    return picture[top : top + GLYPH, left : left + GLYPH]


def _features(tiles: Sequence[Pixels]) -> NDArray[np.float32]:
    sampled = np.stack(tiles)[:, ::2, ::2].astype(np.float32) - np.float32(BACKGROUND[0])
    return sampled.reshape(len(tiles), -1)


@cache
def _templates() -> tuple[list[Icon | None], NDArray[np.float32], NDArray[np.float32]]:
    templates = _features(list(_tiles().values()))
    return list(_tiles()), templates, (templates**2).sum(1)


@cache
def _tiles() -> dict[Icon | None, Pixels]:
    with Image.open(ATLAS) as atlas:
        glyphs = np.asarray(atlas, np.float32).reshape(len(OBJECTS), GLYPH, GLYPH, 4)
    tiles: dict[Icon | None, Pixels] = {None: np.full((GLYPH, GLYPH, 3), BACKGROUND, np.uint8)}
    for (name, glyph), tint in product(zip(OBJECTS, glyphs, strict=True), TINTS):
        colour, opacity = glyph[..., :3], glyph[..., 3:] / 255
        if tint:
            brightness = colour.mean(-1, keepdims=True)
            lightest = np.percentile(brightness[opacity > 0.5], 80)
            colour = (0.35 + 0.65 * np.minimum(brightness / lightest, 1)) * COLOURS[tint]
        tiles[Icon(name, tint)] = (colour * opacity + (1 - opacity) * BACKGROUND).astype(np.uint8)
    return tiles
