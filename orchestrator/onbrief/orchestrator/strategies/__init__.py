"""Strategies decide what to propose and draw next. To add one, write it and list it here."""

from .base import Strategy
from .best_of_n import BestOfN
from .opt2i import Opt2i
from .paraphrase import Paraphrase

DEFAULT_STRATEGY = "opt2i"
STRATEGIES: dict[str, type[Strategy]] = {
    "opt2i": Opt2i,
    "paraphrase": Paraphrase,
    "best-of-n": BestOfN,
}
