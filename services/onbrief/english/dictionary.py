"""Whether a word is ordinary English, and not a name."""

from . import FUNCTION_WORDS


def is_in_dictionary(word: str) -> bool:
    # Its tables take a moment to load, which most commands need not wait for.
    from lemminflect import getAllLemmas

    return word.lower() in FUNCTION_WORDS or bool(getAllLemmas(word.lower()))
