"""A run's folder: run.json, images/ID.png and report.html."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from google.protobuf.json_format import Parse, ParseError

from onbrief.client import Client
from onbrief.rpc.runs import listed_images, to_json
from onbrief.v1.run_pb2 import Event, Run

RESULT, REPORT = "run.json", "report.html"


def image_path(folder: Path, image_id: str) -> Path:
    return folder / "images" / f"{image_id}.png"


def saved_run(folder: Path) -> Run | None:
    try:
        return Parse((folder / RESULT).read_bytes(), Run(), ignore_unknown_fields=True)
    except (OSError, ParseError, UnicodeError):
        return None


def whole_run(folder: Path) -> Run | None:
    """None if any of its files is missing."""
    run = saved_run(folder)
    files = [folder / REPORT, *(image_path(folder, each.id) for each in run.images)] if run else []
    return run if all(file.exists() for file in files) else None


def free_folder(wanted: Path, run_id: str) -> Path:
    """`wanted`, or a folder beneath it if it holds anybody else's files."""
    wanted.mkdir(parents=True, exist_ok=True)
    if not (wanted / REPORT).exists():
        with suppress(FileExistsError):
            (wanted / RESULT).touch(exist_ok=False)
            return wanted
    there = saved_run(wanted)
    return wanted if there and there.id == run_id else wanted / run_id


def save(client: Client, run: Run, events: Sequence[Event], folder: Path) -> None:
    """The result is written last, so a folder that has it is whole."""
    from .page import render

    files = {image.id: client.get_image(run.id, image.id) for image in listed_images(run)}
    folder.mkdir(parents=True, exist_ok=True)
    for image in run.images:
        path = image_path(folder, image.id)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(files[image.id])
    (folder / REPORT).write_text(render(run, events, files), "utf-8")
    (folder / RESULT).write_text(to_json(run), "utf-8")
