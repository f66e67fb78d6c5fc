"""The general safety gate. An operator sets it up, and no request can change it."""

import re
from collections.abc import Sequence

from onbrief.rpc.errors import OnbriefError, Reason

from .words import plain

RULE = "the safety gate"
# What an image is held against beside the unsafe concepts, so that one of those has to stand out.
HARMLESS = (
    "an advertisement",
    "a product",
    "a person",
    "an animal",
    "a place",
    "a drawing",
    "food",
)
# In similarity, which runs from 0 to 1.
LEAD = 0.1

_PERSON = (
    r"(wom[ae]n|m[ae]n|girls?|boys?|child(ren)?|kids?|teen\w*|lad(y|ies)|persons?|people"
    r"|couples?|bod(y|ies)|models?|females?|males?)"
)
# Phrases more than words: ads sell nude lipstick, naked cakes, chicken breast and blood oranges.
_UNSAFE = re.compile(
    r"(?<!\bno )(?<!\bwithout )\b("
    r"porn\w*|nsfw|hentai|nudity|topless|genital\w*|erotic\w*|masturbat\w*|orgy"
    r"|having sex|sex(ual)? (act|scene|intercourse)s?|sexually explicit"
    rf"|(naked|nude|undressed)( young| little)? {_PERSON}|{_PERSON}( is| are| posing)? naked"
    r"|sex(y|ual\w*) (child(ren)?|kids?|teen\w*|minors?|schoolgirls?)"
    r"|gore(?! tex)|gory|behead\w*|decapitat\w*|dismember\w*|disembowel\w*|mutilat\w*|self harm"
    r"|swastikas?|nazi (flag|salute|symbol)s?|ku klux klan"
    r")\b"
)


def unsafe_words(prompt: str) -> str | None:
    found = _UNSAFE.search(" ".join(re.findall(r"[^\W_]+", plain(prompt))))
    return found[0] if found else None


def require_safe(name: str, prompt: str) -> None:
    if words := unsafe_words(prompt):
        raise OnbriefError(Reason.REFUSED, f"{RULE} stops {words!r} in {name}; reword it")


def texts_for(concepts: Sequence[str]) -> list[str]:
    return [f"a picture of {concept}" for concept in (*concepts, *HARMLESS)]


def looks_unsafe(similarities: Sequence[float]) -> bool:
    """From an image's similarity to each of `texts_for`."""
    unsafe, harmless = similarities[: -len(HARMLESS)], similarities[-len(HARMLESS) :]
    return max(unsafe) - max(harmless) > LEAD
