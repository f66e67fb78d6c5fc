"""onbrief optimize"""

from pathlib import Path
from typing import Annotated

from typer import Option

from .options import BriefArgument, ChecksFlag, JsonFlag, ProfileFlag, ScorerFlag, ServerFlag


def optimize(
    brief: BriefArgument,
    profile: ProfileFlag = None,
    server: ServerFlag = None,
    deadline: Annotated[str | None, Option(metavar="TIME", help="Such as 20s or 2m.")] = None,
    max_images: Annotated[int | None, Option(help="Images drawn.")] = None,
    max_judge_calls: Annotated[int | None, Option(help="Images judged.")] = None,
    max_llm_tokens: Annotated[int | None, Option(help="Tokens read and written.")] = None,
    max_cost: Annotated[float | None, Option(help="Money, at the profile's prices.")] = None,
    strategy: Annotated[
        str, Option(metavar="NAME", help="opt2i, paraphrase or best-of-n.")
    ] = "opt2i",
    scorer: ScorerFlag = "auto",
    check: ChecksFlag = None,
    start_prompt: Annotated[str, Option(help="Begin from this in place of the brief.")] = "",
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="Default: random.")] = None,
    rounds: Annotated[int | None, Option(help="Default: 30.")] = None,
    rewrites_per_round: Annotated[int | None, Option(help="Default: 5.")] = None,
    images_per_rewrite: Annotated[int | None, Option(help="Default: 4.")] = None,
    history_length: Annotated[
        int | None, Option(help="Prompts the proposer sees. Default: 5.")
    ] = None,
    temperature: Annotated[float | None, Option(help="The proposer's. Default: 1.")] = None,
    target_score: Annotated[float | None, Option(help="Stop at this score. Default: 1.")] = None,
    free_seeds: Annotated[bool, Option("--free-seeds", help="Give each prompt its own.")] = False,
    additions: Annotated[
        str | None,
        Option(help="Of concise, prioritise, reason, structure; or none. Default: the first two."),
    ] = None,
    top: Annotated[int | None, Option(help="How many images to keep. Default: 4.")] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where to write the result. Default: DATA_DIR/runs/ID."),
    ] = None,
    data_dir: Annotated[
        Path, Option(envvar="ONBRIEF_DATA_DIR", metavar="DIR", help="Where results are kept.")
    ] = Path("~/.onbrief"),
    json: JsonFlag = False,
) -> None:
    """Find a prompt that draws the brief.

    The deadline and the --max flags are hard limits. With none given, the profile's apply.
    """
    from onbrief.v1.optimizer_pb2 import OptimizeRequest, SearchSettings

    from . import requests, running

    with requests.as_typed():
        request = OptimizeRequest(
            brief=brief,
            budget=requests.parse_budget(
                deadline,
                max_images=max_images,
                max_judge_calls=max_judge_calls,
                max_llm_tokens=max_llm_tokens,
                max_cost=max_cost,
            ),
            strategy=strategy,
            scorer=scorer,
            seed=seed,
            start_prompt=start_prompt,
            checks=requests.parse_checks(check),
            top=top,
            settings=SearchSettings(
                rounds=rounds,
                rewrites_per_round=rewrites_per_round,
                images_per_rewrite=images_per_rewrite,
                history_length=history_length,
                temperature=temperature,
                target_score=target_score,
                free_seeds=free_seeds,
                additions=requests.parse_additions(additions),
            ),
        )
    running.run_and_report(request, server, profile, out, data_dir, json)
