"""onbrief admin"""

import secrets
from typing import Annotated

import typer

from .options import DataDirFlag, ProfileFlag, ServerFlag

app = typer.Typer(help="For whoever operates a server.", rich_markup_mode=None)


@app.command()
def token(tenant: Annotated[str, typer.Argument(metavar="TENANT")]) -> None:
    """Make a token. Standard output has the lines to add to the tenants file."""
    import re

    from onbrief.orchestrator.tenants import NAME, digest

    if not re.fullmatch(NAME, tenant):
        raise typer.BadParameter("a tenant's name is lower-case letters, digits, - and _.")
    secret = secrets.token_urlsafe(32)
    typer.echo(f'[tenants.{tenant}]\ntokens = ["{digest(secret)}"]')
    typer.echo(f"ONBRIEF_TOKEN={secret}", err=True)


@app.command()
def migrate(profile: ProfileFlag = None, data_dir: DataDirFlag = None) -> None:
    """Bring the database's schema up to date."""
    from sqlalchemy.exc import DBAPIError

    from onbrief.orchestrator.durable import shared_queue
    from onbrief.orchestrator.storage.database import Database

    from .connection import local_profile

    storage = local_profile(profile or "demo").storing_in(data_dir).storage
    database = Database(storage)
    try:
        database.migrate()
    except DBAPIError as error:
        raise OSError(f"cannot migrate the database: {error.orig}") from None
    shared_queue.migrate(storage)
    typer.echo("The schema is up to date.")


@app.command()
def pause(
    server: ServerFlag = None, profile: ProfileFlag = None, data_dir: DataDirFlag = None
) -> None:
    """Start no more stored runs. Those under way finish, and Optimize is still answered."""
    from .connection import connect_to_runs

    with connect_to_runs(server, profile, data_dir) as client:
        client.set_queue(paused=True)
    typer.echo("The queue is paused.")


@app.command()
def resume(
    server: ServerFlag = None, profile: ProfileFlag = None, data_dir: DataDirFlag = None
) -> None:
    """Let the queue go on."""
    from .connection import connect_to_runs

    with connect_to_runs(server, profile, data_dir) as client:
        client.set_queue(paused=False)
    typer.echo("The queue is running.")
