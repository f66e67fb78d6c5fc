import pytest
from hypothesis import given
from hypothesis import strategies as st

from onbrief.services.proposer.checks import checks_for
from onbrief.services.proposer.facts import possible_names, read_facts


def outline(brief, names):
    """Each check with its parents; "!" marks one that wants a no."""
    checks = checks_for(read_facts(brief, names), brief)
    return [" ".join(["!" * c.negated + c.question, *map(str, c.depends_on)]) for c in checks]


@pytest.mark.parametrize(
    ("brief", "names", "expected"),
    [
        (
            "a photo of four red apples",
            ["apples"],
            ["Are there apples?", "Are there four apples? 0", "Are the apples red? 0"],
        ),
        (
            "A Photo Of a wine glass right of a hot dog",
            ["glass", "wine", "hot dog", "dog"],
            [
                "Is there a wine glass?",
                "Is there a hot dog?",
                "Is the wine glass right of the hot dog? 0 1",
            ],
        ),
        (
            "an orange and an orange cup",
            ["orange", "cup"],
            ["Is there an orange?", "Is there a cup?", "Is the cup orange? 1"],
        ),
        (
            "A woman in a coat holds a kite. The kite is blue.",
            ["woman", "kite"],
            [
                "Is there a woman?",
                "Is there a coat?",
                "Is there a kite?",
                "Is the woman in the coat? 0 1",
                "Is it true that the woman holds the kite? 0 2",
                "Is the kite blue? 2",
            ],
        ),
        (
            "a street with no red cars or people",
            ["street", "cars", "people"],
            ["Is there a street?", "!Are there red cars?", "!Are there people?"],
        ),
        (
            "a black and white cat that is not sleeping",
            ["black", "cat"],
            [
                "Is there a cat?",
                "Is the cat black? 0",
                "Is the cat white? 0",
                "!Is the cat sleeping? 0",
            ],
        ),
        (
            'a sign saying "No. 1 café, 50% OFF!"',
            ["sign"],
            ["Is there a sign?", 'Does the picture show the words "No. 1 café, 50% OFF!"?'],
        ),
        (
            "a shoe with the text 'Run' in bold white letters",
            ["shoe", "text", "letters"],
            ["Is there a shoe?", 'Does the picture show the words "Run"?'],
        ),
        ("🎉", [], ["Does this picture show 🎉?"]),
    ],
)
def test_a_brief_becomes_atomic_checks(brief, names, expected):
    assert outline(brief, names) == expected


@pytest.mark.parametrize("names", [[], ["dragon"], ["cup"]])
def test_a_poor_reply_neither_loses_nor_invents_a_thing(names):
    facts = read_facts("a red cup and two blue umbrellas", names)
    assert [thing.phrase for thing in facts.things] == ["red cup", "two blue umbrellas"]


WORDS = 'a the no not and or , . two 3 red orange left of on is holds sitting cat cups "SALE" 茶 🎉'


@given(st.lists(st.sampled_from(WORDS.split()), min_size=1).map(" ".join) | st.text(), st.randoms())
def test_any_brief_and_any_choice_of_names_gives_a_valid_graph(brief, rng):
    names = [name for name in possible_names(brief) if rng.random() < 0.5]
    checks = checks_for(read_facts(brief, names), brief)
    assert 1 <= len(checks) == len({check.question for check in checks}) <= 64
    assert all(0 <= parent < n for n, check in enumerate(checks) for parent in check.depends_on)
