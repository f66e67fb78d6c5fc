"""Words a spec as yes/no questions, each depending on the things that it speaks of."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from textwrap import shorten

from onbrief import english

from .spec import Relation, Spec, Thing

# A judge's answer about a longer text means little.
LONGEST_QUESTION = 400


class Kind(StrEnum):
    THING = auto()
    EXCLUSION = auto()
    LETTERING = auto()
    COUNT = auto()
    ATTRIBUTE = auto()
    RELATION = auto()
    SETTING = auto()
    DETAIL = auto()


@dataclass(frozen=True)
class SpecCheck:
    question: str
    kind: Kind
    # The things that it speaks of, its subject first.
    things: tuple[Thing, ...] = ()
    # The positions of the checks that ask whether those things are there.
    depends_on: tuple[int, ...] = ()

    @property
    def negated(self) -> bool:
        return self.kind is Kind.EXCLUSION


def checks_for(spec: Spec) -> list[SpecCheck]:
    """Each depends only on earlier ones. The most telling come first, in case of a cut."""
    checks: dict[str, SpecCheck] = {}
    positions: dict[Thing, int] = {}
    for check in _questions(spec):
        question = shortened(check.question)
        if check.kind is Kind.THING:
            checks.setdefault(question, replace(check, question=question))
            positions[check.things[0]] = list(checks).index(question)
        else:
            parents = tuple(sorted({positions[thing] for thing in check.things}))
            checks.setdefault(question, replace(check, question=question, depends_on=parents))
    return list(checks.values())


def _questions(spec: Spec) -> Iterator[SpecCheck]:
    for thing in spec.things:
        yield SpecCheck(_is_there(spec.label(thing)), Kind.THING, (thing,))
    for exclusion in spec.exclusions:
        if thing_ruled := exclusion.subject:
            question = _is_the(spec.label(thing_ruled), exclusion.text)
            yield SpecCheck(question, Kind.EXCLUSION, (thing_ruled,))
        else:
            yield SpecCheck(_is_there(exclusion.text), Kind.EXCLUSION)
    for lettering in spec.lettering:
        yield SpecCheck(about_lettering(lettering.text), Kind.LETTERING)
    for thing in spec.things:
        yield from _about_thing(thing, spec.label(thing))
    for relation in spec.relations:
        things = (relation.subject, relation.object) if relation.object else (relation.subject,)
        yield SpecCheck(_about_relation(relation, spec), Kind.RELATION, things)
    for setting in spec.setting:
        yield SpecCheck(f"Is the scene {setting}?", Kind.SETTING)
    for detail in spec.details:
        yield SpecCheck(f"Does this picture show {detail}?", Kind.DETAIL)


def shortened(question: str) -> str:
    return shorten(question, LONGEST_QUESTION, placeholder="?")


def about_lettering(text: str) -> str:
    return f'Does the picture show the words "{text}"?'


def _about_thing(thing: Thing, label: str) -> Iterator[SpecCheck]:
    if thing.count:
        counted = f"{english.spelled(thing.count)} {label}"
        verb = "Are" if thing.count > 1 else "Is"
        yield SpecCheck(f"{verb} there {counted}?", Kind.COUNT, (thing,))
    # A thing that is told from a namesake by its attributes has been asked about with them.
    for attribute in thing.attributes if label == thing.name else ():
        is_colour = attribute.lower() in english.COLOURS
        question = _is_the(label, attribute) if is_colour else _is_there(f"{attribute} {label}")
        yield SpecCheck(question, Kind.ATTRIBUTE, (thing,))
    if thing.place:
        yield SpecCheck(_is_the(label, thing.place), Kind.RELATION, (thing,))


def _about_relation(relation: Relation, spec: Spec) -> str:
    subject = spec.label(relation.subject)
    predicate = relation.direction.spelled if relation.direction else relation.predicate
    if relation.object:
        other = spec.label(relation.object)
        if predicate in ("of", "with"):
            return f"{_is_there(subject)[:-1]} {predicate} {english.indefinite(other)}?"
        predicate += f" {'another' if relation.object == relation.subject else 'the'} {other}"
    first = predicate.split()[0]
    if first in english.PREPOSITIONS | english.SIDES or english.is_participle(first):
        return _is_the(subject, predicate)
    return f"Is it true that the {subject} {predicate}?"


def _is_there(noun: str) -> str:
    return f"{english.be(noun).title()} there {english.indefinite(noun)}?"


def _is_the(noun: str, predicate: str) -> str:
    return f"{english.be(noun).title()} the {noun} {predicate}?"
