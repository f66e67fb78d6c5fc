"""The icon model: a small diffusion model whose pictures can be read back exactly."""
