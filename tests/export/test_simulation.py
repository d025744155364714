from collections import Counter
from itertools import islice, pairwise

import numpy as np
import pytest

from tests.support import tomd
from tomd.export.simulation.paper import paper_trips
from tomd.export.simulation.people import Community, Person, community_trips
from tomd.export.simulation.routing import SiteRoutes
from tomd.export.simulation.sensors import Phone
from tomd.inference.files.tracks import load_trips
from tomd.inference.tracking.admission import IngestRules

PREFERENCE = np.array([0.6, 0.3, 0.1, 0, 0, 0])


@pytest.mark.parametrize("paths", [1, 5])
def test_the_papers_walkers_follow_their_taste_along_the_streets(matcher, paths):
    trips = list(paper_trips(SiteRoutes(matcher.site), {"ada": PREFERENCE}, 400, np.random.default_rng(0), paths))
    goals, detours = Counter(trip.goal for trip in trips), []
    assert [goals[place.id] / 400 for place in matcher.site.places] == pytest.approx(PREFERENCE, abs=0.06)
    for trip in trips:
        nodes = [matcher.points[step.node] for step in trip.steps]
        lengths = [matcher.site.graph[pair] for pair in pairwise(nodes)]
        assert all(lengths)
        detours.append(sum(lengths) - matcher.distances[nodes[0], matcher.columns[trip.goal]])
    assert (max(detours) > 1) == (paths > 1)


def test_a_phones_error_has_its_size_and_persists(matcher):
    phone, projection = Phone(interval=5, noise=8, wander=25, outliers=0), matcher.site.projection
    errors = matcher.metres(phone.record(np.array([0, 1e5]), np.zeros((2, 2)), projection, np.random.default_rng(0)))
    assert errors.std() == pytest.approx(8, rel=0.05)
    assert np.corrcoef(errors[1:, 0], errors[:-1, 0])[0, 1] == pytest.approx(np.exp(-5 / 25), abs=0.02)


def test_a_person_sets_out_from_where_they_arrived_and_is_never_in_two_places(matcher):
    person = Person("ada", Community(SiteRoutes(matcher.site), matcher, np.random.default_rng(0)), phone=None)
    for before, after in pairwise(islice(person.trips(), 200)):
        assert after.steps[0].node == before.steps[-1].node
        assert after.steps[0].t > before.steps[-1].t


def test_communities_have_cyclists_sparse_phones_and_unlisted_goals(matcher):
    routes, rng = SiteRoutes(matcher.site), np.random.default_rng(0)
    trips = [trip for _ in range(6) for trip in community_trips(routes, matcher, [5] * 20, rng)]
    trips = [trip for trip in trips if len(trip.steps) > 2 and trip.steps[0].node is None]
    intervals = {round(trip.steps[1].t - trip.steps[0].t) for trip in trips}
    speeds = [np.ptp(matcher.metres(trip.steps), axis=0).sum() / (trip.steps[-1].t - trip.steps[0].t) for trip in trips]
    assert {1, 5, 30, 120} <= intervals
    assert np.quantile(speeds, 0.3) < 1.7 < 3 < np.quantile(speeds, 0.9)
    assert 0 < sum(trip.goal is None for trip in trips) < len(trips) / 3


@pytest.mark.parametrize("style", ["realistic", "paper", "paper-top5"])
def test_the_command_writes_the_same_readable_trips_for_a_seed(town, matcher, tmp_path, style):
    for name in "ab":
        tomd("simulate", town, "--out", tmp_path / name, "--style", style, "--agents", 3, "--trips", 4)
    assert (tmp_path / "a").read_text() == (tmp_path / "b").read_text()
    assert len(load_trips(tmp_path / "a", matcher, IngestRules())) == 12
