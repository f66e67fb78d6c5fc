"""What a brief asks to see. spec.proto describes each part."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from onbrief import english


@dataclass(frozen=True)
class Thing:
    name: str
    # 0 if the brief does not say.
    count: int = 0
    attributes: tuple[str, ...] = ()
    place: str = ""

    @property
    def colour(self) -> str:
        """Empty unless exactly one attribute names a colour."""
        colours = [each for each in self.attributes if each.lower() in english.COLOURS]
        return colours[0] if len(colours) == 1 else ""

    @property
    def described(self) -> str:
        """As in "red cups"."""
        return " ".join([*self.attributes, self.name])


class Direction(NamedTuple):
    """One thing's position beside another, in several wordings."""

    spelled: str
    opposite: str
    subject_side: str
    object_side: str


_DIRECTIONS = {
    "left": Direction("to the left of", "to the right of", "on the left", "on the right"),
    "right": Direction("to the right of", "to the left of", "on the right", "on the left"),
    "above": Direction("above", "below", "at the top", "at the bottom"),
    "below": Direction("below", "above", "at the bottom", "at the top"),
}
_DIRECTION = re.compile(r"(?:(?:to|on|at) the )?(left|right)(?: side)? (?:of|to)|(above|below)")


@dataclass(frozen=True)
class Relation:
    subject: Thing
    predicate: str
    object: Thing | None = None

    @property
    def direction(self) -> Direction | None:
        match = _DIRECTION.fullmatch(self.predicate.lower())
        return _DIRECTIONS[match[1] or match[2]] if match and self.object else None


@dataclass(frozen=True)
class Exclusion:
    text: str
    subject: Thing | None = None


@dataclass(frozen=True)
class Lettering:
    text: str
    subject: Thing | None = None


@dataclass(frozen=True)
class Spec:
    things: tuple[Thing, ...] = ()
    relations: tuple[Relation, ...] = ()
    exclusions: tuple[Exclusion, ...] = ()
    setting: tuple[str, ...] = ()
    medium: str = ""
    style: tuple[str, ...] = ()
    details: tuple[str, ...] = ()
    lettering: tuple[Lettering, ...] = ()

    def label(self, thing: Thing) -> str:
        """The thing's name, with its attributes if another thing has that name too."""
        namesakes = sum(each.name == thing.name for each in self.things)
        return thing.described if namesakes > 1 else thing.name
