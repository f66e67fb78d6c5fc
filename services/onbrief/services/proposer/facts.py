"""Typed facts about a picture, read off a brief.

The language model says which words name things. Everything else follows from where the other words
stand, so no fact can hold a word that the brief does not, and a model that overlooks a thing
cannot lose it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile

from . import words

LONGEST_NAME = 3


@dataclass
class Thing:
    name: str
    # With the words before it that describe it.
    phrase: str
    count: str | None = None
    traits: list[str] = field(default_factory=list)
    # The brief asks for it not to be there.
    absent: bool = False


@dataclass(frozen=True)
class Statement:
    """Something said of a thing, or of two. They are given by their positions among the things."""

    subject: int
    predicate: str
    object: int | None
    # The predicate is "holds" rather than "holding" or "on".
    has_verb: bool
    negated: bool


@dataclass(frozen=True)
class Facts:
    things: list[Thing]
    statements: list[Statement]
    lettering: list[str]


def possible_names(brief: str) -> list[str]:
    tokens = words.split(brief)
    return list(dict.fromkeys(_text(tokens, span) for span in _name_spans(tokens)))


def read_facts(brief: str, names: Sequence[str]) -> Facts:
    tokens = words.split(brief)
    things: list[Thing] = []
    statements: list[Statement] = []
    topic, end = 0, 0
    for name in _locate(tokens, names):
        start = name.start
        while start > end and _describes(tokens, start - 1, after_thing=bool(things), floor=end):
            start -= 1
        between = [token.lower() for token in tokens[end:start]]
        if things:
            statements += _statements(between, topic, len(things) - 1, len(things))
        if not words.SENTENCE_ENDS.isdisjoint(between):
            topic = len(things)
        things.append(_thing(tokens[start : name.start], _text(tokens, name), between, things))
        end = name.stop
    if things:
        rest = [token.lower() for token in tokens[end:]]
        statements += _statements(rest, topic, len(things) - 1, None)
    lettering = [token[1:-1] for token in tokens if words.QUOTED.fullmatch(token)]
    return Facts(things, statements, lettering)


def _runs(tokens: Sequence[str]) -> Iterator[range]:
    """The stretches of content words, such as "old dog chasing"."""
    return _stretches(len(tokens), lambda at: words.is_content(tokens[at]))


def _stretches(length: int, belongs: Callable[[int], bool]) -> Iterator[range]:
    for inside, group in groupby(range(length), belongs):
        if inside:
            positions = list(group)
            yield range(positions[0], positions[-1] + 1)


def _name_spans(tokens: Sequence[str]) -> Iterator[range]:
    for run in _runs(tokens):
        for start in run:
            for stop in range(start + 1, min(start + LONGEST_NAME, run.stop) + 1):
                first, last = tokens[start].lower(), tokens[stop - 1].lower()
                is_fruit = first == "orange" and start + 1 == run.stop
                if is_fruit or not (words.is_modifier(first) or words.ends_no_noun(last)):
                    yield range(start, stop)


def _locate(tokens: Sequence[str], names: Sequence[str]) -> list[range]:
    """Where the things stand, in order. Names that touch, as "coffee" and "cup" may, are one."""
    spans = sorted(_name_spans(tokens), key=len, reverse=True)
    named = {at for span in spans if _text(tokens, span) in names for at in span}
    for run in _runs(tokens):
        if named.isdisjoint(run) and (noun := _overlooked_noun(tokens, run)):
            named.update(next((s for s in spans if s[-1] == noun[-1] and s[0] in noun), ()))
    return list(_stretches(len(tokens), named.__contains__))


def _overlooked_noun(tokens: Sequence[str], run: range) -> list[int]:
    """The words of a run that grammar alone shows to be a noun phrase."""
    before, after = (_word(tokens, at) for at in (run.start - 1, run.stop))
    first = tokens[run.start]
    # In "a coat holds a cup", the word before the second article is a verb.
    phrase = run[:-1] if after in words.DETERMINERS and len(run) > 1 else run
    introduced = before in words.NOUN_OPENERS or words.is_number(first)
    listed = before in words.SENTENCE_ENDS or (before in (",", "and") and len(phrase) > 1)
    if not introduced and (not listed or words.is_participle(first)):
        return []
    return [run.start, *takewhile(lambda at: not _ends_phrase(tokens[at]), phrase[1:])]


def _ends_phrase(word: str) -> bool:
    return words.is_participle(word) or word.lower() in words.SIDES


def _word(tokens: Sequence[str], at: int) -> str:
    return tokens[at].lower() if 0 <= at < len(tokens) else "."


def _describes(tokens: Sequence[str], at: int, after_thing: bool, floor: int) -> bool:
    """Whether the word at `at` belongs to the noun that follows it."""
    word = tokens[at].lower()
    if word in ("and", ","):
        return at > floor and words.is_modifier(tokens[at - 1].lower())
    if not words.is_content(word):
        return False
    # In "a man mends nets", a word straight after one thing is its verb.
    follows_subject = after_thing and (at == floor or tokens[at - 1].lower() in words.COPULAS)
    return not follows_subject or words.is_modifier(word)


def _thing(before: Sequence[str], name: str, between: Sequence[str], earlier: list[Thing]) -> Thing:
    describing = [word for word in before if words.is_content(word)]
    lead = [word for word in between if word not in words.DETERMINERS]
    # "No cars or people" rules out both.
    continues = bool(earlier) and earlier[-1].absent and between in (["or"], ["and"], [","])
    return Thing(
        name=name,
        phrase=" ".join([*before, name]).replace(" ,", ","),
        count=next((word.lower() for word in describing if words.is_number(word)), None),
        traits=[word for word in describing if not words.is_number(word)],
        absent=continues or lead[-1:] in (["no"], ["without"]),
    )


def _statements(
    between: Sequence[str], topic: int, previous: int, following: int | None
) -> Iterator[Statement]:
    """What the words between two things say. Only their last clause can reach the second."""
    clauses: list[list[str]] = [[]]
    for word in between:
        if word in words.SENTENCE_ENDS:
            following = None
            break
        if word in words.JOINERS:
            clauses.append([])
        elif words.QUOTED.fullmatch(word):
            # "Saying" and the like only lead up to the lettering, which has its own check.
            clauses[-1].clear()
        elif not words.is_number(word):
            clauses[-1].append(word)
    for number, clause in enumerate(clauses):
        said = [w for w in clause if w not in words.COPULAS | words.PRONOUNS | words.NEGATIONS]
        target = following if number == len(clauses) - 1 else None
        dangling = words.DETERMINERS if target else words.DETERMINERS | words.PREPOSITIONS
        while said and said[-1] in dangling:
            said.pop()
        if not said:
            continue
        # A verb, or a new clause, speaks of the sentence's first thing; a place, of the latest.
        placed = said[0] in words.PREPOSITIONS | words.SIDES or words.is_participle(said[0])
        relative = clause[0] in ("that", "which", "who")
        nearest = relative or (placed and number == 0 and clause[0] not in words.COPULAS)
        yield Statement(
            subject=previous if nearest else topic,
            predicate=" ".join(said),
            object=target,
            has_verb=not placed
            and words.COPULAS.isdisjoint(clause)
            and said[0] not in words.COLOURS,
            negated="not" in clause,
        )


def _text(tokens: Sequence[str], span: range) -> str:
    return " ".join(tokens[span.start : span.stop])
