"""The proposer's checks against the entities that the DSG authors list for the same prompts."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from onbrief.hosting import model_services
from onbrief.orchestrator.mesh import GrpcMesh
from onbrief.services.profile import Profile
from onbrief.v1.common_pb2 import Check
from onbrief.v1.proposer_pb2 import DecomposeRequest

from .data import read_rows
from .options import Figures, Options

QUICK_PROMPTS = 10


def run(options: Options) -> Figures:
    entities: dict[str, list[list[str]]] = defaultdict(list)
    for row in read_rows(options.data, "dsg/tifa160-dev-anns.csv"):
        listed = entities[row["text"]]
        if row["category_broad"].strip() == "entity":
            listed.append(_stems(row["tuple"].partition("(")[2]))
    briefs = list(entities)[: QUICK_PROMPTS if options.quick else None]
    graphs = asyncio.run(_decompose(briefs, options.profile))

    named, named_in_full, listed_too = [], [], []
    for brief, checks in zip(briefs, graphs, strict=True):
        # Only checks that ask whether something is there count as naming it.
        asked = [_stems(check.question) for check in checks if not check.depends_on]
        anywhere = {stem for check in checks for stem in _stems(check.question)}
        named += [any(entity[-1] in stems for stems in asked) for entity in entities[brief]]
        named_in_full += [set(entity) <= anywhere for entity in entities[brief]]
        listed_too += [any(stems[-1] in entity for entity in entities[brief]) for stems in asked]
    return {
        "prompts": len(briefs),
        "valid_graphs": fmean(map(_is_valid, graphs)),
        "entities_named": fmean(named),
        "entities_named_in_full": fmean(named_in_full),
        "things_listed": fmean(listed_too),
        "checks_a_prompt": fmean(map(len, graphs)),
    }


async def _decompose(briefs: Iterable[str], profile: Profile) -> list[Sequence[Check]]:
    async with model_services(profile, ["proposer"]) as addresses:
        mesh, seconds = GrpcMesh(addresses), profile.orchestrator.call_timeout
        requests = (DecomposeRequest(brief=brief) for brief in briefs)
        graphs = [(await mesh.call("proposer", "Decompose", r, seconds)).checks for r in requests]
        await mesh.close()
    return graphs


def _is_valid(checks: Sequence[Check]) -> bool:
    return bool(checks) and all(
        0 <= parent < position
        for position, check in enumerate(checks)
        for parent in check.depends_on
    )


def _stems(text: str) -> list[str]:
    """Lower-case words without their plural or possessive endings."""
    return [re.sub(r"('s|e?s|e)$", "", word) for word in re.findall(r"[\w']+", text.lower())]
