"""Training and serving must see the same evidence, and neither may see the future."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from tomd.export.evaluation.served import Served
from tomd.export.simulation.people import community_trips
from tomd.export.simulation.routing import Ground
from tomd.export.training.examples import Batch, Replay
from tomd.export.training.hivae import Architecture, HiVAE
from tomd.export.training.train import save
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.hivae.site_model import SiteModel

CUT = 50  # the trip in the middle of which the future is rewritten


def early(rows):
    return np.minimum([0, 1, 2], rows - 1)


@pytest.fixture(scope="module")
def trips(matcher):
    trips = community_trips(Ground(matcher.site), matcher, [20] * 6, np.random.default_rng(1))
    return [replace(trip, goal=None) for trip in trips if len(trip.steps) > 6]


@pytest.fixture(scope="module")
def rewritten(trips):
    """The same past. From one moment on, everything happens somewhere else."""

    def mirrored(steps):
        return [replace(step, lat=step.lat + 0.001, node=None, accuracy=10) for step in steps]

    cut = replace(trips[CUT], steps=trips[CUT].steps[:3] + mirrored(trips[CUT].steps[3:-1]), goal="park")
    return [*trips[:CUT], cut, *(replace(trip, steps=mirrored(trip.steps)) for trip in trips[CUT + 1 :])]


def lessons(matcher, trips, count_crowd=True):
    replay = Replay(matcher, PopulationPrior.empty(matcher), np.random.default_rng(0), count_crowd)
    return Batch.join(list(replay.lessons(trips, early)))


def served(model, trips):
    p = np.empty((len(trips), 3, model.matcher.unlisted + 1))
    for indices, prediction in Served(model, []).predict(trips, early):
        p[indices] = prediction.p
    return p


def test_no_prediction_changes_when_later_events_do(model, trips, rewritten):
    before, after = served(model, trips), served(model, rewritten)
    np.testing.assert_allclose(before[: CUT + 1], after[: CUT + 1], atol=1e-6)
    assert np.abs(before[CUT + 1 :] - after[CUT + 1 :]).max() > 0.1


def test_no_training_input_changes_when_later_events_do(matcher, trips, rewritten):
    before, after = lessons(matcher, trips), lessons(matcher, rewritten)
    for name in ("evidence", "context", "past", "at"):
        assert torch.equal(getattr(before, name)[: CUT + 1], getattr(after, name)[: CUT + 1])
    assert not torch.equal(before.evidence[CUT + 1 :], after.evidence[CUT + 1 :])


@torch.no_grad()
def test_the_served_model_agrees_with_the_one_that_was_trained(matcher, trips, tmp_path):
    torch.manual_seed(0)
    taught, network = lessons(matcher, trips, count_crowd=False), HiVAE(matcher, Architecture()).eval()
    network.prepare(taught)
    matcher.site.save(tmp_path)
    save(tmp_path, network, PopulationPrior.empty(matcher), matcher, real_trips=0)
    # Lessons are stored at half precision.
    np.testing.assert_allclose(served(SiteModel(tmp_path), trips), network(taught)[0].softmax(-1), atol=5e-3)
