"""Turns each line of a sheet into a request."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from onbrief.client.inputs import Options, request_for
from onbrief.rpc import limits
from onbrief.rpc.errors import OnbriefError
from onbrief.v1.optimizer_pb2 import OptimizeRequest

from . import numbers
from .sheets import Line, Sheet


@dataclass(frozen=True)
class Row:
    number: int
    id: str
    brief: str
    # Reads its files afresh, since a campaign's references would not fit in memory together.
    request: Callable[[], OptimizeRequest]
    # Why it cannot be run. Empty if it can.
    problem: str = ""


def rows_of(sheet: Sheet, folder: Path, defaults: OptimizeRequest) -> list[Row]:
    """A cell overrides `defaults`, but a row's rules add to them. Files are found from `folder`."""
    rows, first_use = [], dict[str, int]()
    for line in sheet.lines:
        name, brief = (_text(line.cells.get(column, "")) for column in ("id", "brief"))
        build = partial(_request, line, sheet.has_decimal_points, folder, defaults)
        problem = line.problem
        if name and first_use.setdefault(name, line.number) != line.number:
            problem = f"row {first_use[name]} has the same id; give each its own"
        try:
            if not problem:
                build()
        except (OnbriefError, ValueError, OverflowError) as error:
            problem = str(error).replace("Value out of range", "this number is too large")
        rows.append(Row(line.number, name, brief, build, problem))
    return rows


def _request(
    line: Line, has_decimal_points: bool, folder: Path, defaults: OptimizeRequest
) -> OptimizeRequest:
    options: dict[str, Any] = {}
    for column, cell in line.cells.items():
        try:
            options[column] = _read(column, cell, has_decimal_points, folder)
        except ValueError as error:
            raise ValueError(f"{column}: {error}") from None
    brief, name = options.pop("brief", ""), options.pop("id", "")
    request = request_for(
        defaults, cast(Options, options | {"labels": {"id": name} if name else {}})
    )
    request.brief = brief
    if brief or not request.references:
        limits.require_text("the brief", brief, limits.MAX_BRIEF_CHARACTERS)
    limits.require_labels(request.labels)
    return request


def _read(column: str, cell: Any, has_decimal_points: bool, folder: Path) -> Any:
    match column:
        case "references":
            names = cell if isinstance(cell, list) else _file_names(_text(cell), folder)
            limits.require_reference_count(names)
            return [_path(_text(name), folder) for name in names]
        case _ if isinstance(cell, list | dict):
            raise ValueError("give one value")
        case "rules":
            return _path(_text(cell), folder)
        case "deadline":
            return numbers.seconds(cell, has_decimal_points)
        case "max_cost":
            return numbers.decimal(cell, has_decimal_points)
        case "max_images" | "max_judge_calls" | "max_llm_tokens" | "variants" | "top" | "seed":
            return numbers.whole_number(cell)
        case "strategy" | "scorer" | "goal":
            return _text(cell).lower()
    return _text(cell)


def _text(cell: Any) -> str:
    is_whole = isinstance(cell, float) and cell.is_integer()
    return str(int(cell) if is_whole else cell).encode(errors="replace").decode()


def _file_names(cell: str, folder: Path) -> list[str]:
    """Several are set apart by semicolons, bars, line breaks or, failing those, commas."""
    names = [name.strip() for name in re.split(r"[;|\n]", cell) if name.strip()]
    if len(names) > 1 or os.path.isfile(_path(cell, folder)):  # noqa: PTH113
        return names
    return [name.strip() for name in "".join(names).split(",") if name.strip()]


def _path(name: str, folder: Path) -> Path:
    if re.match(r"(?i)https?://", name):
        raise ValueError(f"{name[:60]} is a link; download it, and give the file's name")
    return folder / os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111
