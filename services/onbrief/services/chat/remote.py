"""The chat back end for an OpenAI-compatible server: vLLM, llama.cpp, OpenAI or Gemini."""

import asyncio
import base64
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from onbrief.v1.common_pb2 import Ability

from ..endpoint import Endpoint, Rejected
from ..images import encode_png
from ..pictures import Picture
from ..profile import ChatSettings
from ..runtime.cache import Cache
from ..runtime.tasks import gather_all
from . import ballots
from .base import Conversation, Message, Part, Poll, Reply, Tally
from .instructions import as_json

# What each feature adds to a request. A server that rejects one of these lacks the feature.
PARAMETERS = {
    "logprobs": ("logprobs", "top_logprobs"),
    "structured_output": ("response_format", "json_schema"),
    "seeds": ("seed",),
    "temperature": ("temperature",),
}
FEATURES = ("images", "several_images", "seeds", "logprobs", "structured_output")
# The most that OpenAI's current models return.
TOP_LOGPROBS = 5
# A server may add a system message of its own, and markup to each of ours.
HIDDEN_TOKENS, MARKUP_TOKENS = 64, 8
BYTES_A_TOKEN = 3


class _Logprobs(BaseModel):
    content: list[ballots.Token] | None = None


class _Said(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Said = _Said()
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Usage(BaseModel):
    total_tokens: int = Field(0, ge=0, lt=2**31)


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class RemoteChat:
    def __init__(self, settings: ChatSettings) -> None:
        self._endpoint = Endpoint(settings)
        self.model = self._endpoint.model
        self.check = self._endpoint.check
        self.close = self._endpoint.close
        self._settings = settings
        self._lacks: set[str] = set(settings.lacks)
        # Some servers take the parameter and ignore it.
        self._withholds_logprobs = False
        self._urls = Cache[str]("uploads", settings.cache_mb / 2, len)

    @property
    def abilities(self) -> Sequence[Ability.ValueType]:
        lacks = self._lacks | ({"several_images"} if "images" in self._lacks else set())
        lacks |= {"logprobs"} if self._withholds_logprobs else set()
        return [Ability.Value(f"ABILITY_{name.upper()}") for name in FEATURES if name not in lacks]

    def count_tokens(self, messages: list[Message]) -> int:
        return self._size(messages, BYTES_A_TOKEN)

    def worst_case(self, asked: Conversation | Poll) -> int:
        """The server's tokenizer is unknown, but no token is shorter than a byte."""
        talk = ballots.conversation(asked) if isinstance(asked, Poll) else asked
        read = self._size(talk.messages, 1) + len(as_json(talk.form).encode())
        return talk.samples * (read + talk.max_reply_tokens + self._settings.reasoning_tokens)

    async def reply(self, conversation: Conversation) -> Reply:
        # A request each, as OpenAI's newer models, Gemini and llama.cpp all restrict `n`.
        answers = await gather_all(
            self._complete(replace(conversation, samples=1, seed=conversation.seed + number))
            for number in range(conversation.samples)
        )
        return Reply([c.message.content or "" for c, _ in answers], sum(t for _, t in answers))

    async def poll(self, poll: Poll) -> Tally:
        choice, tokens = await self._complete(ballots.conversation(poll), logprobs=True)
        weighed = choice.logprobs and choice.logprobs.content
        self._withholds_logprobs = not weighed
        if counted := ballots.count(poll, choice.message.content or "", weighed or ()):
            return Tally(counted[0], tokens, hard=counted[1])
        raise self._endpoint.unreadable(
            "was cut off before its verdict; turn its reasoning off in extra_body, or raise "
            "reasoning_tokens"
            if choice.finish_reason == "length"
            else "holds no verdict"
        )

    async def _complete(self, talk: Conversation, logprobs: bool = False) -> tuple[_Choice, int]:
        body: dict[str, Any] = {
            "model": self.model.name,
            "messages": await asyncio.to_thread(lambda: list(map(self._message, talk.messages))),
            "max_completion_tokens": talk.max_reply_tokens + self._settings.reasoning_tokens,
            "temperature": talk.temperature,
            "seed": talk.seed,
        }
        if logprobs:
            body |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
        if isinstance(talk.form, dict):
            schema = {"name": "reply", "strict": True, "schema": _portable(talk.form)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        try:
            completion = _Completion.model_validate(await self._post(body))
        except ValidationError:
            raise self._endpoint.unreadable("is no chat completion") from None
        choice = completion.choices[0]
        if choice.message.refusal or choice.finish_reason == "content_filter":
            raise self._endpoint.refused()
        return choice, (completion.usage and completion.usage.total_tokens) or self.worst_case(talk)

    async def _post(self, body: dict[str, Any]) -> Any:
        """A rejection is free, so what a server lacks is learned from it and then left out."""
        while True:
            unwanted = {name for feature in self._lacks for name in PARAMETERS.get(feature, ())}
            body = {name: value for name, value in body.items() if name not in unwanted}
            try:
                return await self._endpoint.post("chat/completions", body)
            except Rejected as error:
                blamed = {
                    feature
                    for feature, names in PARAMETERS.items()
                    if names[0] in body and re.search(rf"\b({'|'.join(names)})\b", str(error))
                }
                if not blamed:
                    raise
                self._lacks |= blamed

    def _message(self, message: Message) -> dict[str, object]:
        texts = [part for part in message.parts if isinstance(part, str)]
        if len(texts) == len(message.parts):
            return {"role": message.role, "content": "".join(texts)}
        return {"role": message.role, "content": list(map(self._part, message.parts))}

    def _part(self, part: Part) -> dict[str, object]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        url = self._urls.get(part.key) or self._urls.put(part.key, _data_url(part))
        return {"type": "image_url", "image_url": {"url": url}}

    def _size(self, messages: list[Message], bytes_a_token: int) -> int:
        return HIDDEN_TOKENS + sum(
            MARKUP_TOKENS
            + (
                len(p.encode()) // bytes_a_token
                if isinstance(p, str)
                else self._settings.image_tokens
            )
            for message in messages
            for p in message.parts
        )


def _data_url(picture: Picture) -> str:
    return f"data:image/png;base64,{base64.b64encode(encode_png(picture.image)).decode()}"


def _portable(schema: Any) -> Any:
    """Within what OpenAI's strict mode takes: no lengths, no constants, and a type on each enum."""
    if not isinstance(schema, dict):
        return schema
    if "const" in schema:
        return {"type": "string"}
    if "enum" in schema:
        # It also rejects a quotation mark or a line break in an enum's value.
        plain = not any(re.search(r'["\n\\]', value) for value in schema["enum"])
        return {"type": "string"} | (schema if plain else {})
    return {k: _portable(v) for k, v in schema.items() if k not in ("minLength", "maxLength")}
