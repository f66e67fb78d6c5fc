"""A campaign's results: a sheet, as XLSX and as CSV, and an index page."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from onbrief.report import wording
from onbrief.report.folder import REPORT, image_path
from onbrief.v1.run_pb2 import RUN_STATE_SUCCEEDED, Verdict

from .batch import Outcome
from .costs import SLACK

COLUMNS = (
    "row id state brief prompt size score gain gain_low gain_high verdict images_drawn cost "
    "stopped_by_rules problem notes images report run pass_rate_before pass_rate_after"
).split()
# A spreadsheet runs a CSV cell that begins with one of these.
FORMULA_MARKS = ("=", "+", "-", "@", "\uff1d")
CUT_SHORT = "Its share of the cost ceiling cut it short. Give it a max_cost to run it again."

Record = dict[str, Any]


def records_of(outcomes: Iterable[Outcome]) -> list[Record]:
    return [_record(each) for each in sorted(outcomes, key=lambda each: each.row.number)]


def summary(records: Sequence[Record], spent: float) -> str:
    """`spent` is the folder's total, over every call."""
    states = Counter(record["state"] for record in records)
    counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
    said = [f"{wording.counted(len(records), 'row')}: {counts}."]
    if cut := sum(CUT_SHORT in (record["notes"] or "") for record in records):
        said.append(f"The cost ceiling cut {cut:,} short.")
    if cost := sum(record["cost"] or 0 for record in records):
        said.append(f"They cost {cost:.6g}.")
    if spent > cost + SLACK:
        said.append(f"With the runs that they replaced, this folder has cost {spent:.6g}.")
    return " ".join(said)


def write(records: Sequence[Record], name: str, said: str, folder: Path) -> None:
    from onbrief.report.page import PAGES

    table = [COLUMNS, *([record[column] for column in COLUMNS] for record in records)]
    page = PAGES.get_template("campaign.html").render(name=name, rows=records, summary=said)
    (folder / "index.html").write_text(page, "utf-8")
    _write_workbook(table, folder / "results.xlsx")
    # The byte-order mark is how Excel knows that it is UTF-8.
    with (folder / "results.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in table)


def _record(outcome: Outcome) -> Record:
    row, run = outcome.row, outcome.run
    record: Record = dict.fromkeys(COLUMNS)
    record |= {"row": row.number, "id": row.id, "brief": row.brief, "problem": outcome.problem}
    if not run:
        return record | {"state": "bad" if outcome.is_bad_input else "unfinished"}
    folder = Path("runs", run.id)
    record |= {
        "state": wording.state(run),
        "verdict": Verdict.Name(run.verdict).removeprefix("VERDICT_").lower().replace("_", " "),
        "images_drawn": run.usage.images,
        "cost": run.usage.cost,
        "stopped_by_rules": "; ".join(f"{t.rule}: {t.images + t.prompts}" for t in run.stopped),
        "problem": "" if run.state == RUN_STATE_SUCCEEDED else wording.stop(run),
        "notes": " ".join([*[CUT_SHORT] * outcome.was_cut_short, *run.notes]),
        "images": " ".join(image_path(folder, image.id).as_posix() for image in run.images),
        "report": (folder / REPORT).as_posix(),
        "run": run.id,
    }
    if run.state == RUN_STATE_SUCCEEDED and wording.has_no_passing_image(run):
        best_image = wording.checks_passed(run.images[0])
        record |= {"state": "not passed", "problem": f"no image passes; the best {best_image}"}
    if run.gain.HasField("baseline_pass_rate"):
        record["pass_rate_before"] = round(run.gain.baseline_pass_rate, 4)
        record["pass_rate_after"] = round(run.gain.best_pass_rate, 4)
    for best in run.images[:1]:
        record |= {"prompt": run.prompt, "size": f"{best.width}x{best.height}"}
        record["score"] = round(best.score, 4) if best.HasField("score") else None
    if run.HasField("gain"):
        figures = run.gain.best - run.gain.baseline, run.gain.low, run.gain.high
        record |= zip(
            ("gain", "gain_low", "gain_high"), (round(f, 4) for f in figures), strict=True
        )
    return record


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_MARKS) else cell


def _write_workbook(table: Sequence[Sequence[Any]], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def as_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
        # Otherwise text that begins with "=" is stored as a formula.
        cell.data_type = "s"
        return cell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Results")
    sheet.freeze_panes = "A2"
    for letter in "DE":
        sheet.column_dimensions[letter].width = 50
    for row in table:
        sheet.append(list(map(as_cell, row)))
    book.save(path)
