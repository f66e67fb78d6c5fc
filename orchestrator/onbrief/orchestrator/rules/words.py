"""Finds banned words however they are cased, accented, spaced, hyphenated or run together."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from anyascii import anyascii
from opencc import OpenCC

from onbrief.english import FUNCTION_WORDS
from onbrief.english.dictionary import is_in_dictionary

# Scripts that are written without spaces are taken a character at a time.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0300-\u036f])+")
# Where "AcmeCola", "ACMECola" and "Acme24" part.
_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z\d])|(?<=[A-Z])(?=[A-Z][a-z]{2}|\d)|(?<=\d)(?=[A-Za-z])")
_LATIN = re.compile(r"[\u00c0-\u024f]")
_CHINESE, _SIMPLIFIER = re.compile(r"[\u4e00-\u9fff]"), OpenCC("t2s")
_POSSESSIVE = re.compile(r"['\u2019]s\b", re.I)
# Shorter ones turn up inside other words by chance.
_SHORTEST_INSIDE, _SHORTEST_REST = 4, 3


def folded(text: str) -> str:
    """In lower case and simplified Chinese, since OCR mistakes the two forms for each other."""
    lower = unicodedata.normalize("NFKC", text).casefold()
    return _CHINESE.sub(lambda characters: _SIMPLIFIER.convert(characters[0]), lower)


def plain(text: str) -> str:
    """In lower case, without accents, strokes or invisible characters."""
    letters = unicodedata.normalize("NFKD", folded(text))
    bare = "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf"))
    return _LATIN.sub(lambda letter: anyascii(letter[0]), bare)


def letters_of(text: str) -> str:
    return "".join(_WORD.findall(plain(text)))


class _Token(NamedTuple):
    letters: str
    # Of the whole word that it is part of.
    start: int
    end: int


class _Match(NamedTuple):
    word: str
    start: int
    end: int


class BannedWords:
    def __init__(self, words: Iterable[str]) -> None:
        self._words = {form: word for word in words for form in _forms(letters_of(word))}
        self._longest = max(map(len, self._words), default=0)

    def found_in(self, text: str) -> list[str]:
        return list(dict.fromkeys(match.word for match in self._matches(text)))

    def removed_from(self, text: str) -> str:
        # One at a time, since taking one out can bring two halves of another together.
        while match := next(self._matches(text), None):
            owns = _POSSESSIVE.match(text, match.end)
            text = f"{text[: match.start].rstrip('#@')} {text[owns.end() if owns else match.end :]}"
            text = re.sub(r" (?=[,.;:!?])", "", " ".join(text.split())).strip(" ,;:")
        return text

    def _matches(self, text: str) -> Iterator[_Match]:
        tokens = _tokens(text) if self._words else []
        for first, token in enumerate(tokens):
            if word := self._inside(token.letters, is_tag=text[: token.start][-1:] in ("#", "@")):
                yield _Match(word, token.start, token.end)
            joined, last = "", first
            while last < len(tokens) and len(joined) < self._longest:
                joined += tokens[last].letters
                last += 1
                word = self._words.get(joined)
                if word and not _is_a_phrase_of_its_own(tokens[first:last], word):
                    yield _Match(word, token.start, tokens[last - 1].end)

    def _inside(self, letters: str, is_tag: bool) -> str | None:
        """As "Acme" is in "ACMECOLA" and "#drinkacmenow", but not in "Acmeist" or "pineapple"."""
        for start in range(min(len(letters), self._longest + 30)):
            for end in range(
                start + _SHORTEST_INSIDE, min(start + self._longest, len(letters)) + 1
            ):
                if not (word := self._words.get(letters[start:end])):
                    continue
                rest = list(filter(None, [letters[:start], letters[end:]]))
                are_words = all(
                    len(each) >= _SHORTEST_REST and is_in_dictionary(each) for each in rest
                )
                if rest and (is_tag or are_words) and not is_in_dictionary(letters):
                    return word
        return None


def _forms(letters: str) -> list[str]:
    plural = "es" if letters.endswith(("s", "x", "z", "ch", "sh")) else "s"
    return [letters + "s", letters + plural, letters]


def _tokens(text: str) -> list[_Token]:
    return [
        _Token(letters, *word.span())
        for word in _WORD.finditer(text)
        for part in _JOINT.split(word[0])
        if (letters := letters_of(part))
    ]


def _is_a_phrase_of_its_own(tokens: Sequence[_Token], word: str) -> bool:
    """As "a man" is, though its letters spell "Aman"."""
    parts = [token.letters for token in tokens]
    is_spaced = len({token.start for token in tokens}) > 1
    if not is_spaced or FUNCTION_WORDS.isdisjoint(parts) or max(map(len, parts)) == 1:
        return False
    own_joints = set(accumulate(len(token.letters) for token in _tokens(word)))
    parts_as_it_does = set(accumulate(map(len, parts[:-1]))) <= own_joints
    return not parts_as_it_does and all(map(is_in_dictionary, parts))
