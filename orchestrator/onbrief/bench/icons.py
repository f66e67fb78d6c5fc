"""How often the icon model draws GenEval's prompts correctly, as they are written."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from onbrief.services.generator.pipeline import Pipeline
from onbrief.services.profile import Profile

from .geneval_prompts import accuracy, drawable_tasks


def run(data: Path, profile: Profile, quick: bool) -> dict[str, float]:
    pipeline = Pipeline(profile.generator)
    tasks = drawable_tasks(data, "reporting")
    by_tag = defaultdict(list)
    for task in tasks:
        by_tag[task.tag].append(accuracy(pipeline, task, task.prompt, range(4 if quick else 32)))
    means = {tag: fmean(accuracies) for tag, accuracies in by_tag.items()}
    return {"prompts": len(tasks), **means, "overall": fmean(means.values())}
