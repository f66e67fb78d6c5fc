"""Race: a belief about each candidate, and each unit of budget spent where it does most good."""

from .briefs import Race
from .references import ReferenceRace

__all__ = ["Race", "ReferenceRace"]
