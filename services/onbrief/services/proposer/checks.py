"""Words facts as yes/no questions, each depending on the things that it speaks of."""

from collections.abc import Sequence

from onbrief.rpc.limits import MAX_CHECKS
from onbrief.v1.common_pb2 import Check

from . import words
from .facts import Facts, Statement, Thing


def checks_for(facts: Facts, brief: str) -> list[Check]:
    """Every dependency is on an earlier check, so the graph has no cycle and can be cut short."""
    checks: dict[str, Check] = {}

    def add(question: str, depends_on: Sequence[int] = (), negated: bool = False) -> int:
        check = Check(question=question, depends_on=sorted(set(depends_on)), negated=negated)
        checks.setdefault(question.lower(), check)
        return list(checks).index(question.lower())

    things = facts.things
    exists = {
        at: add(_is_there(thing.phrase if thing.absent else thing.name), negated=thing.absent)
        for at, thing in enumerate(things)
        if not (facts.lettering and thing.name.lower().split()[-1] in words.TYPOGRAPHY)
    }
    shown = {at: check for at, check in exists.items() if not things[at].absent}
    for text in facts.lettering:
        add(f'Does the picture show the words "{text}"?')
    for at, parent in shown.items():
        thing = things[at]
        if thing.count:
            add(f"{_be(thing.name)} there {thing.count} {thing.name}?", [parent])
        for trait in thing.traits:
            add(f"{_be(thing.name)} the {thing.name} {trait}?", [parent])
    for statement in facts.statements:
        about = [at for at in (statement.subject, statement.object) if at is not None]
        if all(at in shown for at in about):
            add(_ask(statement, things), [exists[at] for at in about], statement.negated)
    if not checks:
        add(f"Does this picture show {brief}?")
    return list(checks.values())[:MAX_CHECKS]


def _ask(statement: Statement, things: Sequence[Thing]) -> str:
    subject, predicate = things[statement.subject].name, statement.predicate
    other = None if statement.object is None else things[statement.object].name
    if other and predicate in ("of", "with"):
        return f"{_is_there(subject)[:-1]} {predicate} {_indefinite(other)}?"
    opening = "Is it true that" if statement.has_verb else _be(subject)
    return f"{opening} the {subject} {predicate}{f' the {other}' if other else ''}?"


def _is_there(noun: str) -> str:
    return f"{_be(noun)} there {_indefinite(noun)}?"


def _indefinite(noun: str) -> str:
    if words.is_plural(noun):
        return noun
    return f"an {noun}" if noun[0].lower() in "aeiou" else f"a {noun}"


def _be(noun: str) -> str:
    return "Are" if words.is_plural(noun) else "Is"
