import re

import pytest

from onbrief.services.proposer.skeleton import pattern, trimmed

BRIEF = 'a photo of two red cups left of a sign saying "50% (off)"'


@pytest.mark.parametrize(
    ("rewrite", "allowed"),
    [
        ('Exactly two bright red cups to the left of a sign saying "50% (off)", in view', True),
        ('two red cups left sign saying "50% (off)"', True),
        ('Exactly two cups left of a sign saying "50% (off)"', False),
        ('Exactly two red cups left of a sign saying "50% off"', False),
        ('Exactly two red cups left of a blue sign saying "50% (off)"', False),
        ('Exactly two red cups not left of a sign saying "50% (off)"', False),
        ('Exactly two red cups left of three sign saying "50% (off)"', False),
    ],
)
def test_a_rewrite_keeps_the_briefs_words_and_adds_no_facts(rewrite, allowed):
    assert bool(re.search(pattern(BRIEF), rewrite)) == allowed


@pytest.mark.parametrize("brief", ["🎉", "cup " * 33])
def test_a_brief_with_no_words_or_many_is_left_free(brief):
    assert pattern(brief) is None


def test_an_unfinished_phrase_is_trimmed_but_the_briefs_own_ending_is_not():
    assert trimmed("A red cup, with a", "a red cup") == "A red cup"
    assert trimmed("A lamp switched on", "a lamp that is on") == "A lamp switched on"
