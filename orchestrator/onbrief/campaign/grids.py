"""Reads a CSV, TSV or XLSX file as rows of cells, in each way that it might be meant."""

import csv
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from onbrief.client.text import read_bytes, read_text
from onbrief.rpc.errors import invalid
from onbrief.rpc.limits import MAX_ROWS, MAX_SHEET_BYTES

SEPARATORS = ",;\t|"
MOST_CELLS = 50 * MAX_ROWS
# Empty rows between full ones are common.
MOST_LINES = 3 * MAX_ROWS


class Unreadable(NamedTuple):
    """In place of a cell."""

    why: str


class Grid(NamedTuple):
    # Its separator, or its worksheet's name.
    name: str
    rows: list[list[Any]]


def text_grids(path: Path) -> Iterator[Grid]:
    text = read_text(path, MAX_SHEET_BYTES)
    if "\0" in text:
        raise invalid(f"{path} is not text; save it as CSV UTF-8 or as XLSX")
    # The last is in no text, and so reads a single column whole.
    for separator in (*SEPARATORS, "\0"):
        if separator in text or separator in ",\0":
            yield Grid(separator, list(_records(text, separator, path)))


def _records(text: str, separator: str, path: Path) -> Iterator[list[Any]]:
    # Strict, since otherwise a stray quote silently loses its marks or swallows the rows below.
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
    for _ in range(MOST_LINES):
        first = reader.line_num + 1
        try:
            yield next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            lost = f" on lines {first} to {reader.line_num}" * (reader.line_num > first)
            why = "is too long" if "limit" in str(error) else "has a stray quotation mark"
            yield [Unreadable(f"a cell{lost} {why}; save the file again from a spreadsheet")]
    raise too_many_rows(path)


def too_many_rows(path: Path) -> Exception:
    return invalid(f"{path} has more than {MAX_ROWS:,} rows; split it")


def workbook_grids(path: Path) -> Iterator[Grid]:
    from openpyxl import load_workbook

    data = io.BytesIO(read_bytes(path, MAX_SHEET_BYTES))
    try:
        with zipfile.ZipFile(data) as archive:
            size = sum(each.file_size for each in archive.infolist() if ".xml" in each.filename)
        books = size <= MAX_SHEET_BYTES and [
            load_workbook(data, data_only=o) for o in (True, False)
        ]
    except Exception:
        raise invalid(f"{path} is damaged, locked or not XLSX; save it again") from None
    if not books:
        raise invalid(f"{path} holds over {MAX_SHEET_BYTES // 10**6} MB of cells; split it")
    for values, formulas in zip(*(book.worksheets for book in books), strict=True):
        if values.sheet_state != "visible":
            continue
        if values.max_row > MOST_LINES or values.max_row * values.max_column > MOST_CELLS:
            raise too_many_rows(path)
        pairs = zip(values.iter_rows(), formulas.iter_rows(), strict=True)
        rows = [list(map(_value, *pair)) for pair in pairs]
        for merged in values.merged_cells.ranges:
            # A value that spans rows is meant for each. One that spans columns is a heading.
            for row in rows[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
        for index, row in enumerate(rows):
            # It may be filtered out for a moment, or put aside for good.
            if values.row_dimensions[index + 1].hidden and any(row):
                rows[index] = [Unreadable("it is hidden; show it or delete it")]
        yield Grid(values.title, rows)


def _value(cell: Any, formula: Any) -> Any:
    if cell.data_type == "e":
        return Unreadable(f"cell {cell.coordinate} holds the error {cell.value}")
    if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
        return Unreadable(f"cell {cell.coordinate} has no result; open the file and save it")
    return cell.value
