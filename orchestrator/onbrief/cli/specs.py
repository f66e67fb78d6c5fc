"""A spec on standard output, for people."""

from collections.abc import Iterator

import typer

from onbrief.v1.common_pb2 import Check
from onbrief.v1.optimizer_pb2 import ReadBriefResponse
from onbrief.v1.spec_pb2 import Spec

from .results import print_table
from .terminal import say


def print_reading(reading: ReadBriefResponse) -> None:
    print_table(["Part", "Read as", "From"], list(_parts(reading.spec)))
    if reading.checks:
        typer.echo()
        rows = [
            [str(n), _wanted(check), check.question] for n, check in enumerate(reading.checks, 1)
        ]
        print_table(["Check", "Wants", "Question"], rows)
        typer.echo()
        print_table(["Start prompt"], [[reading.start_prompt]])
    for note in reading.notes:
        say(f"\n{note}")


def _parts(spec: Spec) -> Iterator[list[str]]:
    for thing in spec.things:
        words = [str(thing.count or ""), *thing.attributes, thing.name, thing.place]
        yield ["thing", " ".join(words), thing.source]
    for relation in spec.relations:
        words = [relation.subject, relation.predicate, relation.object]
        yield ["relation", " ".join(words), relation.source]
    for exclusion in spec.exclusions:
        yield ["exclusion", f"{exclusion.subject} {exclusion.text}", exclusion.source]
    medium = [spec.medium] if spec.medium.text else []
    phrases = {
        "setting": spec.setting,
        "medium": medium,
        "style": spec.style,
        "detail": spec.details,
    }
    for name, own in phrases.items():
        yield from ([name, phrase.text, phrase.source] for phrase in own)
    yield from (["lettering", f'"{each.text}"', each.source] for each in spec.lettering)
    yield from (["copy", f'{each.role} "{each.text}"', each.source] for each in spec.copy)
    yield from (["set aside", each.reason, each.source] for each in spec.set_aside)


def _wanted(check: Check) -> str:
    answer = "no" if check.negated else "yes"
    return f"{answer}, optional" if check.optional else answer
