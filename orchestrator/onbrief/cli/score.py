"""onbrief score"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from .options import BriefArgument, ChecksFlag, JsonFlag, ProfileFlag, ScorerFlag, ServerFlag


def score(
    brief: BriefArgument,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Image files.")],
    profile: ProfileFlag = None,
    server: ServerFlag = None,
    scorer: ScorerFlag = "auto",
    check: ChecksFlag = None,
    json: JsonFlag = False,
) -> None:
    """Say how well each image shows the brief."""
    from onbrief.rpc.errors import OnbriefError
    from onbrief.rpc.limits import require_image_count
    from onbrief.v1.optimizer_pb2 import ScoreRequest

    from . import requests, results
    from .connection import connect

    require_image_count(images)
    with requests.as_typed():
        request = ScoreRequest(
            brief=brief,
            images=[requests.read_image_file(path) for path in images],
            scorer=scorer,
            checks=requests.parse_checks(check),
        )

    def needs(_: object) -> Sequence[str]:
        from onbrief.orchestrator.plan import plan_scoring
        from onbrief.services.images import read_image

        for path, file in zip(images, request.images, strict=True):
            read_image(file, str(path))
        return plan_scoring(request).services

    try:
        with connect(server, profile, needs) as client:
            response = client.score(request)
    except OnbriefError as error:
        # The server knows a file only by its place in the request.
        named = re.sub(r"^image (\d+)(?= is )", lambda at: str(images[int(at[1]) - 1]), str(error))
        raise OnbriefError(error.reason, named) from None
    if json:
        results.print_json(response)
    else:
        results.print_scores(response, images)
