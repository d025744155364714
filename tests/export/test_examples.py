"""Training and serving must see the same evidence, and neither may see the future."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from tomd.export.evaluation.tracker_runner import TrackerRunner
from tomd.export.simulation.people import community_trips
from tomd.export.simulation.routing import SiteRoutes
from tomd.export.training.examples import Batch, TripReplay
from tomd.export.training.hivae import Architecture, HiVAE
from tomd.export.training.train import save
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.hivae.site_model import SiteModel

CUT = 50  # the trip in the middle of which the future is rewritten


def early(rows):
    return np.minimum([0, 1, 2], rows - 1)


@pytest.fixture(scope="module")
def trips(matcher):
    trips = community_trips(SiteRoutes(matcher.site), matcher, [20] * 6, np.random.default_rng(1))
    return [replace(trip, goal=None) for trip in trips if len(trip.steps) > 6]


@pytest.fixture(scope="module")
def rewritten(trips):
    """The same past. From one moment on, everything happens somewhere else."""

    def mirrored(steps):
        return [replace(step, lat=step.lat + 0.001, node=None, accuracy=10) for step in steps]

    cut = replace(trips[CUT], steps=trips[CUT].steps[:3] + mirrored(trips[CUT].steps[3:-1]), goal="park")
    return [*trips[:CUT], cut, *(replace(trip, steps=mirrored(trip.steps)) for trip in trips[CUT + 1 :])]


def batches(matcher, trips, update_prior=True):
    replay = TripReplay(matcher, PopulationPrior.empty(matcher), np.random.default_rng(0), update_prior)
    return Batch.join(list(replay.batches(trips, early)))


def tracked(model, trips):
    p = np.empty((len(trips), 3, model.matcher.unlisted + 1))
    for indices, prediction in TrackerRunner(model, []).predict(trips, early):
        p[indices] = prediction.p
    return p


def test_no_prediction_changes_when_later_events_do(model, trips, rewritten):
    before, after = tracked(model, trips), tracked(model, rewritten)
    np.testing.assert_allclose(before[: CUT + 1], after[: CUT + 1], atol=1e-6)
    assert np.abs(before[CUT + 1 :] - after[CUT + 1 :]).max() > 0.1


def test_no_training_input_changes_when_later_events_do(matcher, trips, rewritten):
    before, after = batches(matcher, trips), batches(matcher, rewritten)
    for name in ("evidence", "context", "past", "at"):
        assert torch.equal(getattr(before, name)[: CUT + 1], getattr(after, name)[: CUT + 1])
    assert not torch.equal(before.evidence[CUT + 1 :], after.evidence[CUT + 1 :])


@torch.no_grad()
def test_the_served_model_agrees_with_the_one_that_was_trained(matcher, trips, tmp_path):
    torch.manual_seed(0)
    batch, network = batches(matcher, trips, update_prior=False), HiVAE(matcher, Architecture()).eval()
    network.prepare(batch)
    matcher.site.save(tmp_path)
    save(tmp_path, network, PopulationPrior.empty(matcher), matcher, trips=[])
    # Examples are stored at half precision.
    np.testing.assert_allclose(tracked(SiteModel(tmp_path), trips), network(batch)[0].softmax(-1), atol=5e-3)
