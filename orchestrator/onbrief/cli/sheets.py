"""What the commands that read a sheet share."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from onbrief.campaign.rows import Row, rows_of
from onbrief.campaign.sheets import read_sheet
from onbrief.rpc.errors import OnbriefError
from onbrief.v1.optimizer_pb2 import OptimizeRequest

if TYPE_CHECKING:
    from onbrief.services.profile import Profile

Item = TypeVar("Item")


def read_rows(file: Path, worksheet: str, defaults: OptimizeRequest) -> list[Row]:
    sheet = read_sheet(file, worksheet)
    if sheet.ignored:
        typer.echo(f"Ignoring these columns: {', '.join(sheet.ignored)[:500]}.", err=True)
    rows = rows_of(sheet, file.expanduser().parent, defaults)
    for row in rows:
        if row.problem:
            complain(row.number, row.problem)
    return rows


def complain(number: int, problem: str) -> None:
    typer.echo(f"Row {number}: {problem}", err=True)


def roles_for(requests: Iterable[OptimizeRequest], profile: "Profile") -> list[str]:
    from onbrief.orchestrator.plan import plan_run

    roles: dict[str, None] = {}
    for request in requests:
        # The orchestrator will say what is wrong with it, when its turn comes.
        with suppress(OnbriefError):
            roles |= dict.fromkeys(plan_run(request, profile).roles)
    return list(roles)


def with_progress(label: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    """A bar on a terminal, and about twenty lines elsewhere."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=total)
        for done, item in enumerate(items, 1):
            yield item
            bar.advance(task)
            if not console.is_terminal and (done % max(total // 20, 1) == 0 or done == total):
                typer.echo(f"{label}: {done:,} of {total:,}", err=True)
