"""Reads a brief into a spec.

Whatever its form gives away is sorted out first: markup, headings, quotations, offers and
exclusions. The language model is asked about the rest, and can only choose among the brief's own
words. So even a small one cannot invent a thing, or turn an exclusion into a demand.
"""

from .reader import BriefReader

__all__ = ["BriefReader"]
