"""Finds the table in a planner's file, whatever surrounds it and however its headings are typed."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from onbrief.client.text import read_text
from onbrief.rpc.errors import OnbriefError, invalid
from onbrief.rpc.limits import MAX_ROWS, MAX_SHEET_BYTES

from .grids import Grid, Unreadable, text_grids, too_many_rows, workbook_grids
from .numbers import CURRENCY

COLUMNS = (
    "id brief references size deadline max_images max_judge_calls max_llm_tokens max_cost "
    "variants top rules start_prompt strategy scorer seed goal"
).split()
SPELLINGS = {name.replace("_", ""): name for name in COLUMNS} | {
    "briefs": "brief",
    "reference": "references",
    "sizes": "size",
    "adsize": "size",
    "prompt": "start_prompt",
}
TOTALS = {"total", "totals", "subtotal", "grandtotal", "sum"}
# A title and some notes may stand above the headings.
LINES_ABOVE = 50


class Line(NamedTuple):
    # As a spreadsheet numbers it.
    number: int
    # By column. Empty cells are left out.
    cells: dict[str, Any]
    problem: str = ""


class Sheet(NamedTuple):
    lines: list[Line]
    # Headings that mean nothing here.
    ignored: list[str]
    # Whether a point in a number is known to be a decimal point.
    has_decimal_points: bool


def read_sheet(path: Path, worksheet: str = "") -> Sheet:
    match path.suffix.lower():
        case ".xlsx" | ".xlsm":
            sheet = _table(_worksheet(path, worksheet), path)
        case ".jsonl" | ".ndjson" | ".json":
            sheet = _json_lines(path)
        case ".xls" | ".ods" | ".numbers":
            raise invalid(f"{path} cannot be read as it is; save it as XLSX or CSV UTF-8")
        case _:
            sheet = _table(max(text_grids(path), key=_fit), path)
    if len(sheet.lines) > MAX_ROWS:
        raise too_many_rows(path)
    if not sheet.lines:
        raise invalid(f"{path} has no rows")
    return sheet


def _spelling(heading: Any) -> str:
    """Without its case, its spacing or a unit in brackets."""
    return re.sub(r"\(.*|[\W_]", "", str(heading or "")[:100].casefold())


def _header(grid: Grid) -> int | None:
    """The row with the most headings. It must have a brief or references."""
    counts = []
    for row in grid.rows[:LINES_ABOVE]:
        names = {SPELLINGS.get(_spelling(cell)) for cell in row[:500]} - {None}
        counts.append(len(names) * bool(names & {"brief", "references"}))
    return counts.index(max(counts)) if any(counts) else None


def _fit(grid: Grid) -> tuple[int, int]:
    """The right separator finds the most headings and, after that, cuts no row too fine."""
    if (at := _header(grid)) is None:
        return 0, 0
    headings = grid.rows[at]
    found = sum(_spelling(cell) in SPELLINGS for cell in headings)
    return found, -sum(any(row[len(headings) :]) for row in grid.rows[at:])


def _worksheet(path: Path, name: str) -> Grid:
    tables = [grid for grid in workbook_grids(path) if _header(grid) is not None]
    chosen = [grid for grid in tables if not name or grid.name.casefold() == name.casefold()]
    if tables and len(chosen) != 1:
        names = ", ".join(repr(grid.name) for grid in tables)
        raise invalid(f"{path} has briefs in the worksheets {names}; choose one with --sheet")
    return chosen[0] if chosen else Grid("", [])


def _table(grid: Grid, path: Path) -> Sheet:
    if (at := _header(grid)) is None:
        raise invalid(f"{path} has no heading `brief` or `references`; add a row of headings")
    headings = grid.rows[at]
    columns, ignored = _columns(headings, str(path))
    lines = [
        _line(number, columns, row)
        for number, row in enumerate(grid.rows[at + 1 :], at + 2)
        # A long sheet may repeat its headings.
        if any(map(_is_filled, row)) and row != headings and not _is_total(row)
    ]
    return Sheet(lines, ignored, has_decimal_points=grid.name == ",")


def _columns(headings: Sequence[Any], where: str) -> tuple[list[str | None], list[str]]:
    columns = [SPELLINGS.get(_spelling(heading)) for heading in headings]
    ignored = [
        str(h).strip() for h, c in zip(headings, columns, strict=True) if _spelling(h) and not c
    ]
    # Ignoring a misspelt limit or rule would cost money, or let a wrong image through.
    for heading in ignored[:500]:
        if close := get_close_matches(_spelling(heading), SPELLINGS, 1, cutoff=0.85):
            raise invalid(f"{where}: is {heading!r} meant to be {SPELLINGS[close[0]]}? Rename it")
    if twice := next((name for name in COLUMNS if columns.count(name) > 1), None):
        raise invalid(f"{where} has two columns for {twice}; remove one")
    return columns, ignored


def _line(number: int, columns: Sequence[str | None], row: Sequence[Any]) -> Line:
    pairs = [(name, cell) for name, cell in zip(columns, row, strict=False) if _is_filled(cell)]
    cells = {name: cell.strip() if isinstance(cell, str) else cell for name, cell in pairs if name}
    unread = [
        cell for name, cell in pairs if isinstance(cell, Unreadable) and (name or len(row) == 1)
    ]
    if unread:
        return Line(number, {}, unread[0].why)
    if any(map(_is_filled, row[len(columns) :])):
        return Line(number, cells, "it has more cells than there are headings; quote its text")
    return Line(number, cells)


def _is_total(row: Sequence[Any]) -> bool:
    """A footer: the word, and then nothing but figures."""
    first, *rest = filter(_is_filled, row)
    if _spelling(first) not in TOTALS or not rest:
        return False
    text = " ".join(cell for cell in rest if isinstance(cell, str))
    return not any(map(str.isalpha, re.sub(CURRENCY, "", text)))


def _is_filled(cell: Any) -> bool:
    return cell is not None and bool(str(cell).strip()) and cell != []


def _json_lines(path: Path) -> Sheet:
    lines, ignored = [], dict[str, None]()
    for number, text in _numbered_lines(read_text(path, MAX_SHEET_BYTES)):
        try:
            record = json.loads(text)
            if isinstance(record.get("budget"), dict):
                record |= record.pop("budget")
            columns, unknown = _columns(list(record), "it")
            lines.append(_line(number, columns, list(record.values())))
            ignored |= dict.fromkeys(unknown)
        except (ValueError, AttributeError, RecursionError):
            lines.append(Line(number, {}, 'it is not a JSON object such as {"brief": "a cup"}'))
        except OnbriefError as error:
            lines.append(Line(number, {}, str(error)))
        if len(lines) > MAX_ROWS:
            break
    return Sheet(lines, list(ignored), has_decimal_points=True)


def _numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
