import pytest

from onbrief.bench.icon_scenes import picture_of
from onbrief.bench.rules import lettered
from onbrief.orchestrator.rules import lettering
from onbrief.orchestrator.rules.book import NO_STRAY_LETTERING, Rulebook
from onbrief.services.generator.icons.catalog import Icon
from onbrief.services.images import read_image
from onbrief.services.judge import ocr
from onbrief.services.profile import SafetySettings
from onbrief.v1.optimizer_pb2 import Rules

pytestmark = pytest.mark.models
SCENE = picture_of((Icon("cup"), None, None, Icon("dog")))


@pytest.mark.parametrize(
    ("drawn", "broken"),
    [
        ("Fresh every morning", []),
        ("Fresh every marning", ['must spell "Fresh every morning"', NO_STRAY_LETTERING]),
        ("Fresh every morning\n50% off", [NO_STRAY_LETTERING]),
        ("", ['must spell "Fresh every morning"']),
    ],
)
def test_a_rendered_slogan_passes_and_one_wrong_letter_does_not(drawn, broken):
    [lines] = ocr.read_all([read_image(lettered(SCENE, drawn, 32))], lambda: None)
    book = Rulebook(Rules(wording=["Fresh every morning"]), "a cup", SafetySettings())
    assert book.broken_by_lettering(lettering.text_outside(lines, None)) == broken
