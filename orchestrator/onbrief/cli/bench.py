"""onbrief bench"""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import typer

from .options import JsonFlag, ProfileFlag


def bench(
    name: Annotated[
        Literal["geneval", "icons", "checks", "dsg"],
        typer.Argument(metavar="NAME", help="geneval, icons, checks or dsg."),
    ],
    data: Annotated[
        Path,
        typer.Option(metavar="DIR", help="The folder that holds geneval/ and dsg/."),
    ] = Path("data"),
    quick: Annotated[bool, typer.Option("--quick", help="A small sample, as a trial.")] = False,
    profile: ProfileFlag = "demo",
    json: JsonFlag = False,
) -> None:
    """Measure Onbrief on public data."""
    from json import dumps

    from onbrief.services.profile import load_profile
    from onbrief.services.runtime.logs import configure_logs

    configure_logs("error")
    figures = import_module(f"onbrief.bench.{name}").run(data, load_profile(profile), quick)
    if json:
        typer.echo(dumps({"figures": figures}, indent=2))
    else:
        for figure, value in figures.items():
            typer.echo(f"{figure:<32}{value:.4g}")
