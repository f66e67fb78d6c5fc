"""Draws images with a diffusers pipeline, on Triton or in process."""
