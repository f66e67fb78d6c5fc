"""Asks for new prompts, and keeps the usable ones."""

import re
from collections.abc import Callable, Sequence
from functools import cache

from onbrief.rpc.limits import MAX_TEXT_CHARACTERS
from onbrief.v1.common_pb2 import Addition, CheckScore, Score
from onbrief.v1.proposer_pb2 import RewriteRequest, ScoredPrompt

from ..profile import ProposerSettings
from . import skeleton, words
from .chat import (
    Conversation,
    Message,
    array,
    as_json,
    examples,
    read_object,
    record,
    render,
    strings,
)

REASONING_CHARACTERS = 300
# A cautious figure for English.
CHARACTERS_A_TOKEN = 3


def conversation(
    request: RewriteRequest,
    count_tokens: Callable[[list[Message]], int],
    settings: ProposerSettings,
) -> Conversation:
    """Fits the context by leaving out the worst prompts, then the checks that do best."""
    context = settings.context_tokens
    prompt: dict[str, object] = {"type": "string", "minLength": 1}
    if settings.keep_words and (pattern := skeleton.pattern(request.brief)):
        prompt = {"type": "string", "pattern": pattern}
    longest = min(2 * len(request.brief) + 60, MAX_TEXT_CHARACTERS)
    # Repeating the brief just before rewriting it keeps a small model from drifting.
    fields: dict[str, object] = {"brief": {"const": request.brief}}
    reply_characters = len(request.brief) + request.count * (longest + 4) + 40
    if request.history and Addition.ADDITION_REASON in request.additions:
        fields["reasoning"] = {"type": "string", "maxLength": REASONING_CHARACTERS}
        reply_characters += REASONING_CHARACTERS
    fields["prompts"] = array(prompt, request.count, request.count)
    reply_tokens = min(reply_characters // CHARACTERS_A_TOKEN, context // 2)

    history = list(request.history)
    while (
        count_tokens(messages := _messages(request, history)) + reply_tokens > context and history
    ):
        history = history[1:] or _with_fewer_checks(history[0])
    return Conversation(messages, record(**fields), reply_tokens, request.temperature, request.seed)


def usable_prompts(reply: str, request: RewriteRequest, keep_words: bool) -> list[str]:
    known = {_gist(text) for text in (request.brief, *(tried.prompt for tried in request.history))}
    prompts = []
    for written in strings(read_object(reply).get("prompts")):
        text = " ".join(written.split())
        text = skeleton.trimmed(text, request.brief) if keep_words else text
        prompt = _with_slogans(text, request.brief)
        if prompt and len(prompt) <= MAX_TEXT_CHARACTERS and _gist(prompt) not in {"", *known}:
            known.add(_gist(prompt))
            prompts.append(prompt)
    return prompts[: request.count]


def _messages(request: RewriteRequest, history: Sequence[ScoredPrompt]) -> list[Message]:
    additions = [Addition.Name(addition) for addition in request.additions]
    task = render(
        "rewrite", brief=request.brief, history=history, count=request.count, additions=additions
    )
    return [*_preamble(), Message("user", task)]


@cache
def _preamble() -> list[Message]:
    messages = [Message("system", render("rewrite_system"))]
    for brief, reply in examples("rewrite"):
        task = render("rewrite", brief=brief, history=(), count=len(reply["prompts"]))
        messages += [Message("user", task), Message("assistant", as_json({"brief": brief} | reply))]
    return messages


def _with_fewer_checks(tried: ScoredPrompt) -> list[ScoredPrompt]:
    """The weaker half of its checks, and in the end nothing."""
    checks: list[CheckScore] = sorted(tried.score.checks, key=lambda check: check.probability)
    if not checks:
        return []
    score = Score(score=tried.score.score, checks=checks[: len(checks) // 2])
    return [ScoredPrompt(prompt=tried.prompt, score=score)]


def _with_slogans(prompt: str, brief: str) -> str | None:
    """The prompt with the brief's quoted text letter for letter, or None if it has lost some."""
    slogans = words.QUOTED.findall(brief)
    if all(slogan in prompt for slogan in slogans):
        return prompt
    for slogan in slogans:
        letters = r"\s+".join(map(re.escape, slogan[1:-1].split()))
        found = re.search(rf"""["“'‘]?{letters}["”'’]?""", prompt, re.IGNORECASE)  # noqa: RUF001
        if not found:
            return None
        prompt = prompt[: found.start()] + slogan + prompt[found.end() :]
    return prompt


def _gist(prompt: str) -> str:
    return " ".join(re.findall(r"[^\s.,;:!]+", prompt.casefold()))
