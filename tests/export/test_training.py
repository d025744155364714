"""What training holds out, and how its two files are tied together."""

import shutil

import numpy as np
import pytest

from tests.support import ROOT
from tomd.clients.errors import TomdError
from tomd.export.simulation.people import community_trips
from tomd.export.simulation.routing import SiteRoutes
from tomd.export.training.hivae import Architecture, HiVAE
from tomd.export.training.train import TrainingData, save
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.graph import Site
from tomd.inference.site.matching import MapMatcher

RELEASED = ROOT / "tests/released/site-1"


def training_data(matcher, count):
    return TrainingData(matcher, community_trips(SiteRoutes(matcher.site), matcher, [count], np.random.default_rng(0)))


@pytest.mark.parametrize(("count", "held"), [(2, 1), (7, 1), (16, 2)])
def test_the_last_trips_are_held_out_and_never_trained_on(matcher, count, held):
    dataset = training_data(matcher, count).real
    assert dataset.training.tolist() == list(range(count - held))
    assert dataset.held_out.tolist() == list(range(count - held, count))


def test_a_single_trip_counts_only_in_the_population_prior(matcher, capsys):
    data = training_data(matcher, 1)
    assert data.real is None
    assert data.prior.by_period.sum() == 1
    assert "only simulated trips are trained on" in capsys.readouterr().err


@pytest.fixture(scope="module")
def trainings(tmp_path_factory):
    """Three trainings of one site. The released one has no training id."""
    matcher, folders = MapMatcher(Site.load(RELEASED)), {"released": RELEASED}
    for name in ("first", "second"):
        folders[name] = shutil.copytree(RELEASED, tmp_path_factory.mktemp(name) / "site")
        save(folders[name], HiVAE(matcher, Architecture()).eval(), PopulationPrior.empty(matcher), matcher, [])
    return folders


@pytest.mark.parametrize(("model", "prior"), [("first", "second"), ("first", "released"), ("released", "first")])
def test_files_from_two_trainings_of_one_site_cannot_be_mixed(trainings, tmp_path, model, prior):
    site = shutil.copytree(trainings[model], tmp_path / "site")
    SiteModel(site)
    shutil.copy(trainings[prior] / "crowd.npz", site)
    with pytest.raises(TomdError, match="different trainings"):
        SiteModel(site)
