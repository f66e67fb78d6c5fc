"""Finds the orchestrator that a command talks to."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from onbrief.client import Client

if TYPE_CHECKING:
    from onbrief.services.profile import Profile


@contextmanager
def connect(
    server: str | None, profile_name: str | None, needs: Callable[["Profile"], Sequence[str]]
) -> Iterator[Client]:
    """Without a server, hosts the services that `needs` names. It may raise, to fail early."""
    if server:
        with Client(server) as client:
            yield client
        return
    from onbrief.hosting import mesh_in_background
    from onbrief.services.profile import load_profile
    from onbrief.services.runtime.logs import configure_logs

    profile = load_profile(profile_name)
    services = needs(profile)
    configure_logs(os.environ.get("ONBRIEF_LOG_LEVEL", "error"))
    typer.echo(f"Starting the {', '.join(services)}. Models download on first use.", err=True)
    with mesh_in_background(profile, services) as address, Client(address) as client:
        yield client
