"""`tomd train --recorded`. Most of these stand a quick edit of the model in for training."""

import os
import shutil
import signal
from argparse import Namespace
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import HOUR, MONDAY, REPLAY, ROOT, eventually, fixes, walk
from tomd.clients.errors import TomdError
from tomd.daemon.cli import training
from tomd.export.training.retrain import claimed, retrain, unseen
from tomd.export.training.site_files import copy_training, save_training
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.hivae.site_model import SiteModel

TRIPS = [Trip(f"walker-{n}", "1", walk("0-0 0-8 8-8", MONDAY + n * HOUR, every=40)) for n in range(24)]


@pytest.fixture
def site(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "site")


@pytest.fixture
def trainer(trained, model):
    """Makes a trainer that keeps the town's network, with a population prior in which everyone goes to one place."""

    def make(place, seen):
        def train(folder, trips):
            seen.append(len(trips))
            prior, nodes = PopulationPrior.empty(model.matcher), np.arange(model.site.node_count)
            for _ in range(20):
                for period in range(16):
                    prior.count(model.matcher.columns[place], model.matcher.columns["bakery"], period, nodes)
            save_training(folder, onnx.load(trained / "model.onnx"), model.network.about, trips, prior, model.matcher)

        return train

    return make


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_only_a_better_model_replaces_the_serving_one_and_then_it_learns_the_held_out_trips(site, trainer):
    trainer("clinic", [])(site, [])
    before, seen = contents(site), []
    verdict = retrain(site, SiteModel(site), TRIPS, trainer("clinic", seen))
    assert (verdict.is_better, seen, contents(site)) == (False, [14], before)

    verdict = retrain(site, SiteModel(site), TRIPS, trainer("library", seen := []))
    assert (verdict.is_better, verdict.held_out, seen) == (True, 10, [14, 24])
    assert (SiteModel(site).real_trips, (site / "model.onnx").stat().st_mode & 0o777) == (24, 0o600)
    assert retrain(site, SiteModel(site), TRIPS, trainer("library", seen)) is None  # it has seen them all


def test_a_released_model_is_taken_to_know_every_trip_from_before_its_file(site):
    serving = SiteModel(site)
    serving.network.about["real_trips"] = "100"
    os.utime(site / "model.onnx", (0, MONDAY + 19.5 * HOUR))
    assert unseen(TRIPS, serving, site) == TRIPS[20:]


def test_an_interruption_or_an_edit_meanwhile_leaves_the_site_alone_and_two_cannot_run(site, trainer):
    def interrupted(folder, trips):
        trainer("library", [])(folder, trips)
        if len(trips) == len(TRIPS):
            raise KeyboardInterrupt

    def overtaken(folder, trips):
        trainer("library", [])(folder, trips)
        (site / "site.json").write_bytes(before["site.json"] + b"\n")

    trainer("clinic", [])(site, [])
    before = contents(site)
    with pytest.raises(KeyboardInterrupt), claimed(site):
        retrain(site, SiteModel(site), TRIPS, interrupted)
    assert contents(site) == before
    with pytest.raises(TomdError, match="changed during the training"):
        retrain(site, SiteModel(site), TRIPS, overtaken)
    assert contents(site)["model.onnx"] == before["model.onnx"]
    with claimed(site), pytest.raises(TomdError, match="another"), claimed(site):
        pass


def test_ctrl_c_cannot_fall_between_the_files_of_a_training(site, trainer, tmp_path, monkeypatch):
    trainer("library", [])(new := shutil.copytree(site, tmp_path / "new"), TRIPS)
    monkeypatch.setattr(Path, "replace", lambda *paths: (shutil.move(*paths), signal.raise_signal(signal.SIGINT)))
    copy_training(new, site)
    assert contents(site) == contents(new)


def arguments(**given):
    return Namespace(
        **{"recorded": True, "site": None, "trips": None, "agent": None, "model": None, "config": None} | given
    )


def test_the_command_says_what_it_lacks(daemon, site, monkeypatch):
    config = daemon(site=site).config
    for given, message in [
        ({"recorded": False}, "name the site"),
        ({}, "bundled with tomd"),
        ({"site": ROOT / "deploy/hall", "config": config}, "bundled with tomd"),
        ({"config": config}, "record_days is 0"),
    ]:
        with pytest.raises(TomdError, match=message):
            training.train(arguments(**given))
    monkeypatch.setattr(os, "access", lambda *_: False)  # the tests may run as root, who can write anything
    with pytest.raises(TomdError, match="cannot be written"):
        training.train(arguments(config=config))


def test_a_serving_daemons_trips_are_learned_once_and_it_loads_the_model(daemon, site, trainer, monkeypatch, capsys):
    trainer("clinic", seen := [])(site, [])
    service, exported = daemon(site=site, state={"record_days": 1}, **REPLAY).start(), site.with_name("trips.csv")
    events = [fixes(each.steps, agent=each.agent) for each in TRIPS]
    service.post([event | {"end": event is own[-1]} for own in events for event in own])
    training.export(Namespace(config=service.config, file=exported))
    monkeypatch.setattr(
        training, "_train", lambda _, kind, copy, matcher, on, reach: trainer("library", seen)(copy, on)
    )
    training.train(arguments(config=service.config, trips=exported))
    assert seen == [0, 14, 24]
    scores, outcome = capsys.readouterr().out.splitlines()[1:3]
    assert ("latest 10 of 24 trips" in scores, outcome.startswith("replaced")) == (True, True)
    eventually(lambda: service.metric("tomd_reloads_total") == 1)
