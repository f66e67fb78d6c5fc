"""Prints text that users or models wrote, which must not be able to drive the terminal."""

import re

import typer

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Each control character is shown as JSON would write it, so JSON stays valid."""
    return _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


def say(text: str, err: bool = False) -> None:
    typer.echo(printable(text), err=err)
