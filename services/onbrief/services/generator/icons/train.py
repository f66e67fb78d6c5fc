"""Trains the icon model and overwrites its weights.

python -m onbrief.services.generator.icons.train NotoColorEmoji.ttf
"""

import time
from pathlib import Path
from random import Random

import torch
import typer
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from .canvas import ATLAS, GLYPH
from .captions import Caption, write_caption
from .catalog import OBJECTS, WEIGHTS
from .denoiser import IconDenoiser, encode, log_likelihood
from .text import TEXT_ENCODER, TEXT_ENCODER_REVISION, encode_text

BATCH = 128
FONT_SIZE = 109  # The only size that the bitmap font holds.

Batch = tuple[list[Caption], Tensor, Tensor]


def train(font: Path, captions: int = 200_000, steps: int = 14_000, seed: int = 0) -> None:
    started = time.monotonic()
    rng = Random(seed)
    torch.manual_seed(seed)
    _cut_glyphs(font)
    batches = _encode_captions([write_caption(rng) for _ in range(captions)])
    denoiser = IconDenoiser()
    optimizers = _optimizers(denoiser)
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(o, lambda s: min((s + 1) / 200, 1, 2 * (1 - s / steps)))
        for o in optimizers
    ]
    running_loss = 0.0
    for step in range(1, steps + 1):
        loss = _loss(denoiser, rng.choice(batches), rng)
        torch.autograd.backward(loss)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        running_loss += loss.item() / 500
        if step % 500 == 0:
            typer.echo(f"step {step} loss {running_loss:.3f} {time.monotonic() - started:.0f} s")
            running_loss = 0.0
    denoiser.half().save_pretrained(WEIGHTS)


def _cut_glyphs(font_file: Path) -> None:
    font = ImageFont.truetype(font_file, FONT_SIZE)
    atlas = Image.new("RGBA", (GLYPH, GLYPH * len(OBJECTS)))
    for row, glyph in enumerate(OBJECTS.values()):
        large = Image.new("RGBA", (2 * FONT_SIZE, 2 * FONT_SIZE))
        ImageDraw.Draw(large).text((0, 0), glyph.character, font=font, embedded_color=True)
        fitted = ImageOps.pad(large.crop(large.getbbox()), (GLYPH, GLYPH), Image.Resampling.LANCZOS)
        atlas.paste(fitted, (0, row * GLYPH))
    atlas.save(ATLAS, optimize=True)


@torch.no_grad()
def _encode_captions(captions: list[Caption]) -> list[Batch]:
    tokenizer = AutoTokenizer.from_pretrained(TEXT_ENCODER, revision=TEXT_ENCODER_REVISION)
    encoder = AutoModel.from_pretrained(
        TEXT_ENCODER, revision=TEXT_ENCODER_REVISION, dtype=torch.bfloat16
    )
    batches = []
    for start in range(0, len(captions), 4 * BATCH):
        # Sorting a few batches at a time saves padding and still mixes kinds of caption.
        by_length = sorted(captions[start : start + 4 * BATCH], key=lambda c: len(c.text))
        for offset in range(0, len(by_length), BATCH):
            batch = by_length[offset : offset + BATCH]
            batches.append((batch, *encode_text(tokenizer, encoder, [c.text for c in batch])))
    return batches


def _optimizers(denoiser: IconDenoiser) -> list[torch.optim.Optimizer]:
    matrices = {p for p in denoiser.blocks.parameters() if p.ndim == 2}
    return [
        torch.optim.Muon(
            [p for p in denoiser.parameters() if p in matrices],
            lr=2e-3,
            weight_decay=0.02,
            adjust_lr_fn="match_rms_adamw",
        ),
        torch.optim.AdamW([p for p in denoiser.parameters() if p not in matrices], lr=2e-3),
    ]


def _loss(denoiser: IconDenoiser, batch: Batch, rng: Random) -> Tensor:
    captions, text, padding = batch
    clean = encode([caption.scene(rng) for caption in captions])
    # Little is left to learn at low noise, where the latents give the answer away.
    sigma = torch.rand(len(clean), 1, 1).sqrt() * 0.8 + 0.2
    latents = (1 - sigma) * clean + sigma * torch.randn_like(clean)
    with torch.autocast("cpu", torch.bfloat16):
        logits = denoiser(latents, sigma, text, padding)
    return -log_likelihood(logits, clean)


if __name__ == "__main__":
    typer.run(train)
