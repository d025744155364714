"""`tomd train` and `tomd eval`, as users run them."""

import json
import shutil

import pytest

from tests.support import ROOT, failure, tomd
from tomd.inference.files.tracks import load_trips, write_trips
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracking.admission import IngestRules


@pytest.fixture(scope="module")
def files(town, matcher, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trips")
    tomd("simulate", town, "--out", folder / "all.csv", "--agents", 6, "--trips", 70, "--seed", 3)
    trips = load_trips(folder / "all.csv", matcher, IngestRules())
    write_trips(folder / "history.csv", [trip for trip in trips if int(trip.name) <= 45])
    write_trips(folder / "later.csv", [trip for trip in trips if int(trip.name) > 45])
    for name, numbers in {"first": range(1, 6), "next": range(6, 9), "both": range(1, 9)}.items():
        write_trips(folder / f"{name}.csv", [trip for trip in trips if int(trip.name) in numbers])
    return folder


def test_a_site_trained_on_real_trips_is_private_and_holds_no_names_or_paths(town, files, tmp_path):
    site = shutil.copytree(town, tmp_path / "site")
    assert "100%" in tomd("train", site, "--trips", files / "history.csv", "--minutes", 0.1).stderr
    assert SiteModel(site).prior.by_period.sum() == 6 * 45
    for name in ("model.onnx", "crowd.npz"):
        assert (site / name).stat().st_mode & 0o077 == 0
    assert not any(
        word.encode() in (site / "model.onnx").read_bytes() for word in ("walker", str(ROOT), "site-packages")
    )


def test_bad_trips_leave_the_old_model_alone(trained, tmp_path):
    (tmp_path / "trips.csv").write_text("agent,trip,time,lat,lon\nada,1,5,11.3,48.1\n")
    before = (trained / "model.onnx").read_bytes()
    assert "swapped" in failure("train", trained, "--trips", tmp_path / "trips.csv")
    assert (trained / "model.onnx").read_bytes() == before


def test_eval_scores_every_rival_and_runs_every_experiment(trained, files, tmp_path):
    options = [
        "--history",
        files / "history.csv",
        "--minutes",
        0.02,
        "--experiments",
        "--ablations",
        "--plots",
        tmp_path,
    ]
    results = json.loads(tomd("eval", trained, "--trips", files / "later.csv", "--json", *options).stdout)
    brier = {name: scores["mean_brier"] for name, scores in results["models"].items()}
    assert list(brier) == ["tomd", "BToM", "Extended BToM", "GRU", "LSTM", "ToMNet", "published HiVAE"]
    assert min(brier, key=brier.get) == "tomd"
    assert results["wilcoxon"]["trips_better"] > results["wilcoxon"]["trips_worse"]
    misled = results["false_goal"]["tomd"]
    assert misled["by_progress"][-1] < 0.1 < misled["peak"]
    drift = results["drift"]["tomd"]
    assert drift["after"][0] > drift["before"] + 0.1 > sum(drift["after"][3:]) / 7
    assert {"personal B", "published BD", "no memory", "no planner", "no network"} <= set(results["ablations"])
    misses = results["probes"]["waypoint_metres"]
    assert min(misses, key=lambda name: misses[name][-1]) == "tomd"
    assert {path.stem for path in tmp_path.iterdir()} >= {"brier", "calibration", "false-goal", "drift", "ablations"}


def test_eval_will_not_learn_from_the_trips_that_it_scores(trained, files):
    def table(history):
        return tomd("eval", trained, "--trips", files / "next.csv", "--history", files / history, "--no-baselines")

    honest, leaky = table("first.csv"), table("both.csv")
    assert "Brier score" in honest.stdout
    assert leaky.stdout == honest.stdout
    assert honest.stderr.count(" positions of ") == 2
    assert "18 trips of the history were left out" in leaky.stderr


def test_eval_scores_simulated_days_uncut(trained, tmp_path):
    tomd("simulate", trained, "--out", tmp_path / "days.csv", "--style", "days", "--agents", 4, "--trips", 4)
    options = ["--trips", tmp_path / "days.csv", "--no-baselines", "--uncut", "--every", 30, "--json"]
    results = json.loads(tomd("eval", trained, *options).stdout)
    assert (results["trips"], list(results["models"])) == (16, ["tomd", "tomd, uncut"])
    assert 14 <= results["uncut"]["trips_learned"] <= 17
    assert results["uncut"]["moving"] < 0.05
