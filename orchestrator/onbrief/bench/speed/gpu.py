"""The gpu profile's architectures at full size. Random weights are as slow, with no download."""

from pathlib import Path
from tempfile import TemporaryDirectory

from onbrief.rpc.errors import invalid
from onbrief.services import inference
from onbrief.services.profile import load_profile

from ..options import Figures, Options, for_measuring
from . import generate, judge, stand_ins


def run(options: Options) -> Figures:
    if inference.device().type != "cuda" and not options.quick:
        raise invalid("there is no CUDA GPU here; --quick runs the same steps on tiny models")
    profile, small = (
        for_measuring(load_profile("gpu"), options.profile.storage.folder),
        options.quick,
    )
    with TemporaryDirectory() as drawing, TemporaryDirectory() as seeing:
        stand_ins.flux_klein(Path(drawing), small)
        stand_ins.internvl(Path(seeing), small)
        modest = {"width": 32, "height": 32, "compile": False} if small else {}
        sections = {
            "generator": profile.generator.model_copy(update={"model": drawing, **modest}),
            "judge": profile.judge.model_copy(update={"model": seeing}),
        }
        profile = profile.model_copy(update=sections)
        figures = (
            generate.compare(profile, 4 if small else 32, (2, 4)) | judge.compare(profile, small)[0]
        )
    # Random weights agree on nothing.
    return {f"gpu_{name}": value for name, value in figures.items() if name != "judge_agreement"}
