"""Writes prompts and checks with a language model."""
