"""What the proposer needs from a language model, and how it reads the reply."""

import json
import re
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, NamedTuple, Protocol

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic_core import from_json

from onbrief.v1.common_pb2 import Model


class Message(NamedTuple):
    role: str
    content: str


@dataclass(frozen=True)
class Conversation:
    # Only the last message holds a caller's text, so the rest can be shared between callers.
    messages: list[Message]
    reply_schema: dict[str, Any]
    max_reply_tokens: int
    temperature: float = 0.0
    seed: int = 0


class Reply(NamedTuple):
    text: str
    # Read and written.
    tokens: int


class ChatModel(Protocol):
    model: Model

    def count_tokens(self, messages: list[Message]) -> int: ...

    async def reply(self, conversation: Conversation) -> Reply: ...


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


_TEMPLATES = Environment(
    loader=PackageLoader(__package__), undefined=StrictUndefined, trim_blocks=True
)
# A caller's text enters an instruction only as a JSON string, which it cannot break out of.
_TEMPLATES.filters["quoted"] = as_json


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.jinja").render(values).strip()


def examples(task: str) -> list[tuple[str, dict[str, Any]]]:
    """Worked examples of a task, each a brief and the reply to it."""
    file = files(__package__).joinpath(f"templates/{task}_examples.json")
    return [(example.pop("brief"), example) for example in json.loads(file.read_bytes())]


def read_object(reply: str) -> dict[str, Any]:
    """The JSON object in a reply, less any reasoning, preamble, fence or unfinished tail."""
    answer = re.sub(r"(?s)\A\s*<think>.*?(</think>|\Z)", "", reply)
    start = answer.find("{")
    try:
        found = from_json(answer[start:], allow_partial=True) if start >= 0 else {}
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def strings(value: object) -> list[str]:
    """The strings in what should be a list of them."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def record(**fields: object) -> dict[str, Any]:
    """The schema of an object with exactly these fields, in this order."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def array(items: object, least: int, most: int) -> dict[str, Any]:
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}
