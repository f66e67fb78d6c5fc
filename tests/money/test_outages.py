"""An outage is waited out cheaply, and one that is not is never passed off as a finished run."""

import json
from pathlib import Path

import pytest
from PIL import Image

from onbrief.orchestrator.storage import writing
from tests.providers import MODELS, error

DRAWING = "--strategy=best-of-n", "--scorer=vqascore"


def no_credit():
    return error(429, "You have no credit", type="insufficient_quota")


def test_a_burst_of_503s_is_probed_with_one_call_and_costs_nothing(hosted):
    hosted.api.fail("generator", lambda: error(503, "Busy"), after=7, seconds=3)
    status, run = hosted.json("optimize", "a cup", *DRAWING, "--max-images=40")
    assert (status, run["usage"]["images"], hosted.api.bills["painter"]) == (0, 40, 40)
    assert hosted.api.count("generations") <= 40 + 8 + 6


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("service", ["generator", "judge"])
def test_a_service_that_stays_broken_is_given_up_on_cheaply(hosted, service):
    hosted.api.fail(service, lambda: error(500, "Oops"), after=8)
    status, out, _ = hosted("optimize", "a cup", *DRAWING, "--max-images=100")
    assert (status, "Cut short by a failure" in out) == (0, True)
    assert hosted.api.bills[MODELS[service]] <= 8 + 8 + 8


def test_rows_cut_short_say_so_everywhere_and_the_next_call_finishes_them(hosted):
    Path("plan.csv").write_text("brief\na cup\na dog")
    command = "batch", "plan.csv", *DRAWING, "--max-images=24", "--jobs=1", "--out=out"
    hosted.api.delay = 0.01
    hosted.api.fail("generator", no_credit, after=20)
    status, result = hosted.json(*command)
    assert (status, [row["state"] for row in result["rows"]]) == (1, ["cut short", "failed"])
    for page in ("index.html", "results.csv", result["rows"][0]["report"]):
        assert "cut short" in Path("out", page).read_text().lower()
    assert "cut short" in hosted("runs", "list")[1]
    hosted.api.fault = lambda body: None
    status, result = hosted.json(*command)
    assert (status, [row["images_drawn"] for row in result["rows"]]) == (0, [24, 24])
    assert hosted.api.bills["painter"] == 48
    assert hosted.api.cost == pytest.approx(result["spent"])


@pytest.mark.parametrize(
    "message",
    [
        "Your prepayment credits are depleted.",
        "Your project has exceeded its monthly spending cap.",
    ],
)
def test_geminis_429_for_money_ends_the_run_and_names_the_cause(hosted, message):
    hosted.api.fail("generator", lambda: error(429, message, status="RESOURCE_EXHAUSTED"))
    status, _, err = hosted("optimize", "a cup", *DRAWING, "--deadline=3s")
    assert (status, message in err) == (1, True)


def test_a_respelled_host_is_no_change_but_other_settings_are(hosted):
    Path("plan.csv").write_text("brief\na cup")

    def drawn():
        assert hosted("batch", "plan.csv", *DRAWING, "--max-images=2")[0] == 0
        return hosted.api.bills["painter"]

    assert drawn() == 2
    hosted.use(hosted.api.url.replace("127.0.0.1", "LocalHost"))
    assert drawn() == 2
    hosted.use(generator={"width": 512, "height": 512})
    assert drawn() == 4


def test_a_campaign_of_storage_version_1_is_still_done(hosted):
    Path("plan.csv").write_text("brief\na cup")
    command = "batch", "plan.csv", *DRAWING, "--max-images=2", "--out=out"
    hosted(*command)
    kept = "key request_id cost share labels run_id is_settled revisions".split()
    entries = map(json.loads, Path("out/campaign.jsonl").read_text().strip().splitlines())
    lines = [json.dumps({name: entry[name] for name in kept}) for entry in entries]
    Path("out/campaign.jsonl").write_text("\n".join(lines))
    assert (hosted(*command)[0], hosted.api.bills["painter"]) == (0, 2)


def test_a_paused_queue_does_not_hang_a_command(hosted):
    hosted("admin", "pause")
    status, _, err = hosted("optimize", "a cup", *DRAWING, "--deadline=2s")
    assert (status, "onbrief admin resume" in err, hosted.api.billed) == (1, True, [])


def test_a_full_data_disk_is_named_and_the_best_so_far_is_delivered(hosted, monkeypatch):
    append = writing.append

    def until_full(*arguments, **more):
        if hosted.api.bills["critic"] > 20:
            raise OSError("database or disk is full")
        return append(*arguments, **more)

    monkeypatch.setattr(writing, "append", until_full)
    status, _, err = hosted("optimize", "a cup", *DRAWING, "--deadline=5s", "--out=ads")
    assert (status, "disk is full" in err) == (1, True)
    assert len(list(Path("ads/images").iterdir())) == 4


def test_a_full_out_folder_names_the_way_back_and_leaves_no_half_file(hosted, monkeypatch):
    write = Path.write_bytes

    def until_full(path, data):
        if "report" in path.name:
            write(path, data[:100])
            raise OSError(28, "No space left on device")
        return write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", until_full)
        patch.setattr(Path, "write_text", lambda path, text, *_: until_full(path, text.encode()))
        status, out, err = hosted(
            "optimize", "a cup", *DRAWING, "--max-images=2", "--out=ads", "--json"
        )
    assert (status, "ads/report.html" in err) == (1, True)
    run_id = json.loads(out)["id"]
    assert f"onbrief runs report {run_id}" in err
    assert [path.name for path in Path("ads").iterdir()] == ["images"]
    assert hosted("runs", "report", run_id, "--out=ads")[1].strip() == "ads/report.html"


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.parametrize("service", MODELS)
def test_ten_seconds_of_outage_cost_at_most_a_tenth_of_the_default_budget(hosted, service, status):
    failed = []

    def reply():
        failed.append(status)
        return error(status, "Down")

    hosted.api.delay = 0.02
    hosted.api.fail(
        service, reply, after=0 if service in ("proposer", "embedder") else 20, seconds=10
    )
    Image.new("RGB", (64, 64), "red").save("ad.png")
    command = ("invert", "ad.png", "--strategy=prism-duel", "--judge=vlm", "--duels-per-round=5")
    command = command if service == "embedder" else ("optimize", "a cup", "--strategy=opt2i")
    _, run = hosted.json(*command)
    billed = len(failed) * (status == 500)
    print(f"{service} {status}: {len(failed)} calls failed, of which {billed} were billed.")
    assert ("error" in run, "gain" in run, bool(failed)) == (False, True, True)
    assert run["usage"]["images"] == hosted.api.bills["painter"]
    assert billed <= run["budget"]["max_images"] / 10
