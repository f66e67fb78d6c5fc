"""Finds banned words however they are cased, accented, spaced or hyphenated."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

# Scripts that are written without spaces are taken a character at a time.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_POSSESSIVE = re.compile(r"['\u2019]s\b", re.I)


def plain(text: str) -> str:
    """In lower case, without accents or invisible characters."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    return "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf"))


def letters_of(text: str) -> str:
    return "".join(_TOKEN.findall(plain(text)))


class BannedWords:
    def __init__(self, words: Iterable[str]) -> None:
        self._words = {letters_of(word) + ending: word for word in words for ending in ("s", "")}
        self._longest = max(map(len, self._words), default=0)

    def found_in(self, text: str) -> list[str]:
        return list(dict.fromkeys(word for word, _, _ in self._matches(text)))

    def removed_from(self, text: str) -> str:
        # Again and again, since taking one out can bring two halves of another together.
        while matches := list(self._matches(text)):
            for _, start, end in reversed(matches):
                owns = _POSSESSIVE.match(text, end)
                text = f"{text[:start]} {text[owns.end() if owns else end :]}"
            text = re.sub(r" (?=[,.;:!?])", "", " ".join(text.split())).strip(" ,;:")
        return text

    def _matches(self, text: str) -> Iterator[tuple[str, int, int]]:
        """Each is a run of whole tokens, so "Acme" is not found in "Acmeist"."""
        tokens = list(_TOKEN.finditer(text)) if self._words else []
        spelled, free_from = [letters_of(token[0]) for token in tokens], 0
        for first in range(len(tokens)):
            joined, last = "", first
            while free_from <= last < len(tokens) and len(joined) < self._longest:
                joined += spelled[last]
                if joined in self._words:
                    yield self._words[joined], tokens[first].start(), tokens[last].end()
                    free_from = last + 1
                    break
                last += 1
