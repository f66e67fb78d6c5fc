"""Triton imports this file. The model is part of the onbrief package, which must be installed."""

from onbrief.services.generator.triton.model import TritonPythonModel

__all__ = ["TritonPythonModel"]
