"""Takes HTML, Markdown, links and prompt weights out of a brief."""

import html
import re

import nh3

from onbrief.english.quotes import QUOTATION
from onbrief.v1.spec_pb2 import SetAside

_TAG_NAMES = "|".join(sorted(nh3.ALLOWED_TAGS | {"script", "style", "html", "body", "font"}))
_TAG = re.compile(rf"(?i)</?(?:{_TAG_NAMES})(?:\s[^<>]*=[^<>]*)?\s*/?>")
_LINE_BREAKING_TAG = re.compile(r"(?i)<(?=br\b|/?(?:p|div|li|h\d|tr|td)\b)")
_ENTITY = re.compile(r"&#?\w+;")

# Each is a reason and a pattern. What its group `kept` matches stays in the brief.
_SYNTAX = [
    ("weight", r"<(?:lora|lyco|hypernet|embedding):[^<>]*>"),
    ("weight", r"[(\[]+(?P<kept>[^()\[\]:\n]+):\s*-?\d*\.?\d+[)\]]+"),
    ("markup", r"!?\[(?P<kept>[^\[\]\n]*)\]\([^()\s]+\)"),
    ("weight", r"\({2,}(?P<kept>[^()\n]+)\){2,}"),
    ("weight", r"[\[{]+(?P<kept>[^\[\]{}\n]+)[\]}]+"),
    ("weight", r"::-?\d*\.?\d*"),
    ("weight", r"(?<!\S)--(?!no\b)[a-z]+(?: [\d:.]+| raw)?"),
    ("markup", r"(?:\*{1,3}|__|`)(?P<kept>[^*_`\s][^*_`\n]*)(?:\*{1,3}|__|`)"),
    ("markup", r"(?m:^#{1,6} |^[-=*_]{3,}$)|</?\w+>"),
    ("markup", r"(?<!\S)(?:https?://|www\.|\.{1,2}/|[\w.]+@\w+\.)\S*[\w/]"),
]


def strip_markup(brief: str) -> tuple[str, list[SetAside]]:
    """The brief as plain text, and what was taken out. Quotations are left as they are."""
    removed: list[SetAside] = []
    text = brief
    outside_quotations = QUOTATION.sub("", brief)
    if _TAG.search(outside_quotations) or _ENTITY.search(outside_quotations):
        found = dict.fromkeys([*_TAG.findall(brief), *_ENTITY.findall(brief)])
        removed += [SetAside(source=each, reason="markup") for each in found]
        text = html.unescape(nh3.clean(_LINE_BREAKING_TAG.sub("\n<", brief), tags=set()))
    for reason, pattern in _SYNTAX:
        text = _strip(text, pattern, reason, removed)
    return re.sub(r"[^\S\n]+", " ", text), removed


def _strip(text: str, pattern: str, reason: str, removed: list[SetAside]) -> str:
    def replacement(match: re.Match[str]) -> str:
        if match["quotation"]:
            return match[0]
        removed.append(SetAside(source=match[0].strip(), reason=reason))
        return match.groupdict().get("kept") or ""

    return re.sub(f"(?P<quotation>{QUOTATION.pattern})|{pattern}", replacement, text)
