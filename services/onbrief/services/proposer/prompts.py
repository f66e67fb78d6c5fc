"""How new prompts are asked for, and which of those written are worth drawing."""

import re
from collections.abc import Iterable

from onbrief.rpc.limits import MAX_TEXT_CHARACTERS

from ..chat.base import Reply
from ..chat.instructions import Instructions
from ..chat.replies import read_object, strings

INSTRUCTIONS = Instructions(__package__)


def listed_in(reply: Reply) -> list[str]:
    lists = (strings(read_object(text).get("prompts")) for text in reply.texts)
    return [" ".join(prompt.split()) for prompts in lists for prompt in prompts]


def fresh(prompts: Iterable[str | None], known: Iterable[str]) -> list[str]:
    """Those that differ from what is known, and from one another, by more than punctuation."""
    gists, kept = {"", *map(_gist, known)}, []
    for prompt in prompts:
        if prompt and len(prompt) <= MAX_TEXT_CHARACTERS and _gist(prompt) not in gists:
            gists.add(_gist(prompt))
            kept.append(prompt)
    return kept


def with_slogan(prompt: str, slogan: str) -> str | None:
    """The prompt with a quotation letter for letter, or None if it has nothing like it."""
    if slogan in prompt:
        return prompt
    letters = r"\s+".join(map(re.escape, slogan[1:-1].split()))
    found = re.search(rf"""["“'‘]?(?<!\w){letters}(?!\w)["”'’]?""", prompt, re.I)  # noqa: RUF001
    return found and prompt[: found.start()] + slogan + prompt[found.end() :]


def _gist(prompt: str) -> str:
    return " ".join(re.findall(r"[^\s.,;:!]+", prompt.casefold()))
