"""Starts a run, follows it, and delivers its result."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from onbrief.client import Client
from onbrief.report import folder as run_folder
from onbrief.rpc.errors import OnbriefError, invalid
from onbrief.rpc.runs import to_json
from onbrief.v1.optimizer_pb2 import OptimizeRequest
from onbrief.v1.run_pb2 import RUN_STATE_FAILED, Event, Run

from . import interrupts, results
from .connection import connect
from .files import require_images, require_writable
from .options import data_folder
from .progress import show_progress
from .run_flags import RunFlags

if TYPE_CHECKING:
    from onbrief.services.profile import Profile


def run_and_report(request: OptimizeRequest, flags: RunFlags) -> None:
    def needs(profile: "Profile") -> Sequence[str]:
        from onbrief.orchestrator.plan import plan_run

        require_images(reference=request.references)
        return plan_run(request, profile).roles

    if flags.detach and not flags.server:
        raise invalid(
            "--detach needs a server to carry on; start `onbrief serve`, and pass --server"
        )
    if not flags.detach:
        require_writable((flags.out or data_folder(flags.data_dir) / "runs").expanduser())
    with connect(flags.server, flags.profile, needs, flags.data_dir) as client:
        run = client.create_run(request, flags.request_id)
        if flags.detach:
            typer.echo(to_json(run) if flags.json else run.id)
            return
        try:
            events = show_progress(run, client.watch_run(run.id))
            interrupts.hold_off()
        except KeyboardInterrupt:
            events = list(client.watch_run(client.cancel_run(run.id).id))
        deliver(client, client.get_run(run.id), events, flags.out, flags.data_dir, flags.json)


def save(
    client: Client, run: Run, events: Sequence[Event], out: Path | None, data_dir: Path | None
) -> Path:
    own = data_folder(data_dir) / "runs" / run.id
    folder = run_folder.free_folder(out.expanduser(), run.id) if out else own
    run_folder.save(client, run, events, folder)
    return folder


def deliver(
    client: Client,
    run: Run,
    events: Sequence[Event],
    out: Path | None,
    data_dir: Path | None,
    json: bool,
) -> None:
    """Raises, having saved and printed what there is, if the run has no image to deliver."""
    folder = save(client, run, events, out, data_dir)
    if json:
        results.print_json(run)
    elif run.images or run.stopped:
        results.print_run(run, folder)
    if run.state == RUN_STATE_FAILED:
        raise OnbriefError.from_failure(run.error)
    if not run.images:
        raise KeyboardInterrupt
