"""Whether a free rewrite keeps the spec: it loses nothing of it, and adds no new thing.

It goes by words alone, so it drops a synonym too. A lost rewrite costs less than a changed picture.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from onbrief import english
from onbrief.english.quotes import QUOTATION

from .spec import Relation, Spec, Thing

# Nouns that speak of the picture itself, and so add nothing to it.
_ABOUT_THE_PICTURE = english.SIDES | english.word_set(
    "photo photograph picture image shot scene view frame composition detail focus color colour "
    "total pair group set row text word object thing other"
)
_OPPOSITES = {"left": "right", "right": "left", "above": "below", "below": "above"}
# How far from its noun a colour or a number may stand, as in "a cup that is red".
_REACH = 4
# Verbs are told apart by their first letters, so that "mends" may become "mending".
_VERB_LETTERS = 4


def keeps_spec(spec: Spec, prompt: str) -> bool:
    if not all(each.text in prompt for each in spec.lettering):
        return False
    words = [_plain(word) for word in re.findall(r"\w+|[,.;:]", QUOTATION.sub(",", prompt).lower())]
    asked = set(_words_of(*_texts(spec)))
    return (
        {word[:_VERB_LETTERS] for word in asked - english.SIDES}
        <= {word[:_VERB_LETTERS] for word in words}
        and all(_keeps_thing(thing, words, spec) for thing in spec.things)
        and all(_keeps_direction(relation, words) for relation in spec.relations)
        and _keeps_exclusions(spec, words)
        and not _adds_to(asked | set(_words_of(*(each.text for each in spec.exclusions))), words)
    )


def _texts(spec: Spec) -> Iterator[str]:
    for thing in spec.things:
        yield from (thing.described, thing.place)
        if thing.count > 1:
            yield str(thing.count)
    yield from (each.predicate for each in spec.relations if not each.direction)
    yield from (*spec.setting, *spec.style, *spec.details)


def _plain(word: str) -> str:
    if (number := english.number_in(word)) is not None:
        return str(number)
    is_fixed = word in english.FUNCTION_WORDS | english.COLOURS | english.SIDES
    return word if is_fixed else english.stem(word)


def _words_of(*texts: str) -> list[str]:
    unsaid = english.FUNCTION_WORDS - english.PREPOSITIONS | {"of", "to"}
    words = re.findall(r"\w+", " ".join(texts).lower())
    return [_plain(word) for word in words if word not in unsaid]


def _positions(thing: Thing, words: Sequence[str]) -> list[int]:
    noun = _words_of(thing.name)[-1:]
    return [index for index, word in enumerate(words) if [word] == noun]


def _keeps_thing(thing: Thing, words: Sequence[str], spec: Spec) -> bool:
    """It is named, with its own colour and number beside it and no other thing between."""
    others = {index for each in spec.things for index in _positions(each, words)}
    beside: set[str] = set()
    for position in _positions(thing, words):
        for step in (-1, 1):
            for index in range(position + step, position + step * (_REACH + 1), step):
                is_next_thing = step > 0 and words[index : index + 1] in (["and"], ["a"], ["an"])
                if index in others or is_next_thing or not 0 <= index < len(words):
                    break
                beside.add(words[index])
    wanted = _words_of(thing.colour, str(thing.count) if thing.count > 1 else "")
    return bool(_positions(thing, words)) and beside.issuperset(wanted)


def _keeps_direction(relation: Relation, words: Sequence[str]) -> bool:
    """Whichever of the two things comes first, the first direction named must be its own."""
    if not (relation.direction and relation.object):
        return True
    [own] = _OPPOSITES.keys() & relation.direction.spelled.split()
    as_sides = [{"top": "above", "bottom": "below"}.get(word, word) for word in words]
    said = [(at, word) for at, word in enumerate(as_sides) if word in (own, _OPPOSITES[own])]
    subject, other = (_positions(each, words) for each in (relation.subject, relation.object))
    if not (said and subject and other):
        return False
    at, word = said[0]
    # In "left of a dog is a cup", the direction comes before the thing that it is measured from.
    is_inverted = at < min(subject[0], other[0]) and words[at + 1] not in (",", ":", "is")
    return (word == own) == ((subject[0] < other[0]) != is_inverted)


def _keeps_exclusions(spec: Spec, words: Sequence[str]) -> bool:
    """What is ruled out goes unsaid or follows a denial, and nothing else is denied."""
    denials = [index for index, word in enumerate(words) if word in english.NEGATIONS]
    denied = {index + step for index in denials for step in range(1, _REACH)}
    ruled_out = {word for each in spec.exclusions for word in _words_of(each.text)[-1:]}
    ruled_out -= set(_words_of(*_texts(spec)))
    named = {index for index, word in enumerate(words) if word in ruled_out}
    return named <= denied and len(denials) <= len(named)


def _adds_to(asked: Collection[str], words: Sequence[str]) -> bool:
    """Whether there is a new colour or number, or a noun phrase that ends in a new word."""
    harmless = {*asked, *map(_plain, _ABOUT_THE_PICTURE), "1"}
    in_noun_phrase = False
    for word, following in zip(words, [*words[1:], "."], strict=True):
        if word in english.FUNCTION_WORDS or not word.isalnum():
            in_noun_phrase = word in english.DETERMINERS | english.PREPOSITIONS | {"and"}
        elif word in harmless:
            in_noun_phrase = word in english.COLOURS or word.isdecimal()
        else:
            is_last = following in english.FUNCTION_WORDS or not following.isalnum()
            if word in english.COLOURS or word.isdecimal() or (in_noun_phrase and is_last):
                return True
    return False
