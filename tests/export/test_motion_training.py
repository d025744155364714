"""Training and scoring the motion model."""

import json
import shutil
import stat

import numpy as np
import pytest

from tests.support import ROOT, Daemon, tomd
from tomd.export.evaluation.motion_baselines import NearestPastTracks, constant_velocity
from tomd.export.evaluation.motion_scores import HORIZONS, ScoredMoments, score
from tomd.export.simulation.tracks import simulate_tracks
from tomd.export.training.motion.examples import LabelledTrack, index_tracks
from tomd.export.training.motion.train import suits
from tomd.inference.files.tracks import ids_return, write_trips
from tomd.inference.hivae.motion.state import Motion
from tomd.inference.hivae.site_model import SiteModel

HALL = ROOT / "deploy/hall"


@pytest.fixture(scope="module")
def hall():
    return SiteModel(HALL).matcher


@pytest.fixture(scope="module")
def tracks(hall):
    return simulate_tracks(hall, 260, np.random.default_rng(3))


def line(start, velocity, t0, goal):
    t = np.arange(0, 20, 0.2)
    return LabelledTrack(t0 + t, np.array(start) + t[:, None] * velocity, goal)


def test_a_model_trained_on_tracks_is_private_beats_constant_velocity_and_says_to_go_anonymous(hall, tracks, tmp_path):
    site, past, later = shutil.copytree(HALL, tmp_path / "hall"), tmp_path / "past.csv", tmp_path / "later.csv"
    write_trips(past, tracks[:200], hall.site.frame)
    write_trips(later, tracks[200:], hall.site.frame)
    said = tomd("train", site, "--trips", past, "--minutes", 0.2).stdout
    assert "a motion model" in said
    assert "anonymous = true" in said
    assert {stat.S_IMODE((site / name).stat().st_mode) for name in ("model.onnx", "tracks.npz")} == {0o600}
    assert "anonymous = true" in tomd("check", "--config", Daemon(tmp_path / "daemon", site).config).stdout

    results = json.loads(tomd("eval", site, "--trips", later, "--history", past, "--json").stdout)
    assert list(results["models"]) == ["tomd", "nearest past tracks", "constant velocity"]
    assert results["models"]["tomd"]["mean_brier"] < results["models"]["constant velocity"]["mean_brier"]
    assert results["paths"]["tomd"]["miss"][2] < results["paths"]["constant velocity"]["miss"][2]
    assert 0.75 < results["paths"]["tomd"]["inside"][2] < 0.99


def test_in_training_a_track_and_its_companions_have_no_vote():
    tracks = [line((0, 0), (1, 0), 0, "a"), line((0, 0.1), (1, 0), 1, "a"), line((0, 5), (1, 0), 100, "b")]
    past, motion = index_tracks(tracks, 1_000), Motion.of(*tracks[0][:2], np.array([50]))
    goals, apart = np.array([0, 0, 1]), (np.array([0, 1, 100]), np.array([0]))
    assert past.vote(motion, goals, 2).shares[0, 0, 0] > 0.9
    assert past.vote(motion, goals, 2, apart).shares[0, :, 0].tolist() == [0, 0]


def test_the_rivals_are_exact_on_a_straight_walk(hall):
    goal = hall.site.places[1].id
    tracks = [line((0, 0), hall.site.centres[1] / 30, 100 * n, goal) for n in range(50)]
    moments = ScoredMoments.of(tracks[:1], hall)
    for guesses in (constant_velocity(moments.motion, hall), NearestPastTracks(tracks, hall).guess(moments.motion)):
        scores = score(guesses, moments, hall.site)
        assert scores.paths.miss == pytest.approx([0] * len(HORIZONS), abs=1e-3)
        assert scores.goals.top1 == [1] * 4


def test_the_motion_model_is_the_default_unless_people_come_back_with_slow_fixes(hall, matcher, tracks):
    regulars = [type(trip)("ada", trip.name, trip.steps[::10]) for trip in tracks]
    assert (ids_return(tracks), ids_return(regulars), ids_return(tracks[:3])) == (False, True, True)
    assert [suits(hall.site, trips) for trips in ([], tracks, regulars)] == [True, True, False]
    assert not suits(matcher.site, [])
