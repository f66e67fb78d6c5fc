import pytest

from onbrief.rpc.errors import OnbriefError
from onbrief.services.profile import load_profile


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_text(text, encoding)
        return load_profile(str(tmp_path / "mine.toml"))

    return load


def test_a_file_changes_only_what_it_names(load, demo, tmp_path):
    profile = load('extends = "demo"\r\n[judge]\r\nmodel = "./blip"\r\n', "utf-8-sig")
    assert profile.judge.model == str(tmp_path / "blip")
    assert (profile.proposer, profile.budget) == (demo.proposer, demo.budget)


def test_another_model_does_not_inherit_the_settings_of_the_one_it_replaces(load):
    profile = load('extends = "demo"\n[generator]\nmodel = "an/other"')
    assert (profile.generator.precision, profile.generator.max_batch) == ("auto", 8)


def test_variables_override_one_key(monkeypatch, demo):
    monkeypatch.setenv("ONBRIEF_GENERATOR__BACKEND", "in-process")
    generator = load_profile("demo").generator
    assert (generator.backend, generator.model) == ("in-process", demo.generator.model)


def test_a_mistyped_variable_is_named(monkeypatch):
    monkeypatch.setenv("ONBRIEF_JUDGE__MODLE", "x")
    with pytest.raises(OnbriefError, match="ONBRIEF_JUDGE__MODLE: no such setting"):
        load_profile("demo")


def test_services_listen_on_loopback_by_default(demo):
    assert demo.address("orchestrator") == "127.0.0.1:7050"
    assert demo.address("proposer") == "127.0.0.1:7054"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('extends = "demo"\n[judge]\nmodle = "x"', "judge.modle: no such setting"),
        ('extends = "demo"\n[budget]\ndeadline = "soon"', "budget.deadline.*not a duration"),
        ('extends = "demo"\n[prices]\nimage = -1', "prices.image"),
        ('extends = "huge"', "extends must name a bundled profile"),
        ("[judge", "not valid TOML"),
        ("", "generator: missing.*extends"),
    ],
)
def test_a_mistake_is_named(load, text, said):
    with pytest.raises(OnbriefError, match=said):
        load(text)


@pytest.mark.parametrize("name", [None, "nothing"])
def test_a_missing_profile_points_to_the_demo(name):
    with pytest.raises(OnbriefError, match="demo"):
        load_profile(name)
