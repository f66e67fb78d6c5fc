"""The frozen text encoder that conditions the icon model."""

from typing import Any

from torch import Tensor

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEXT_ENCODER_REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"


def encode_text(tokenizer: Any, encoder: Any, prompts: list[str]) -> tuple[Tensor, Tensor]:
    """One vector a token, and a mask that is true on padding."""
    tokens = tokenizer(prompts, padding=True, split_special_tokens=True, return_tensors="pt")
    tokens = tokens.to(encoder.device)
    return encoder(**tokens).last_hidden_state, tokens.attention_mask == 0
