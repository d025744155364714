"""The HiVAE paper's false-goal and preference-drift experiments. Both simulate more trips for the scored agents."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from tomd.export.evaluation.evaluator import Evaluator
from tomd.export.simulation.paper import paper_trips, visits
from tomd.export.simulation.routing import SiteRoutes
from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.features.habits import DAY
from tomd.inference.site.matching import MapMatcher

APPROACH = 400.0  # metres walked before passing the false goal, where the map allows
PROGRESS = np.linspace(0.1, 1, 10)
BEFORE, AFTER, BLOCK = 30, 100, 10  # trips around a drift, and how many are averaged
MAX_AGENTS = 100


class FalseGoal(Struct):
    """The mean probability that a model gave the false goal, which agents passed on the way to their true one."""

    by_progress: list[float]  # after each tenth of the trip
    peak: float


class Drift(Struct):
    """A model's mean Brier scores before and after the agents' preferences changed."""

    before: float
    after: list[float]  # for each block of trips


def preferences(matcher: MapMatcher, trips: Sequence[Trip], truth: Array) -> dict[str, Array]:
    """Each agent's share of trips to each place."""
    names, agent = np.unique([trip.agent for trip in trips], return_inverse=True)
    counts = np.full((len(names), matcher.unlisted + 1), 1 / matcher.unlisted)
    np.add.at(counts, (agent, truth), 1)
    busiest = np.argsort(-counts.sum(1), kind="stable")[:MAX_AGENTS]
    return {str(names[n]): counts[n, :-1] / counts[n, :-1].sum() for n in busiest}


def false_goal(
    evaluator: Evaluator, matcher: MapMatcher, preferences: Mapping[str, Array], t: float, rng: np.random.Generator
) -> dict[str, FalseGoal]:
    """Each agent walks to the place that they like most, past the door of the one that they like least."""
    routes, places, trips, decoys = SiteRoutes(matcher.site), matcher.site.places, [], []
    for agent, preference in preferences.items():
        decoy, *_, goal = np.lexsort([rng.random(len(preference)), preference])
        to_decoy, to_goal = matcher.distances[:, decoy], matcher.distances[:, goal]
        # The start from which passing the decoy is the least of a detour.
        detour = np.where(to_decoy >= min(APPROACH, to_decoy.max() / 2), to_decoy - to_goal + to_decoy / 100, np.inf)
        route = routes.shortest.route(int(detour.argmin()), tuple(places[decoy].doors))
        route += routes.shortest.route(route[-1], tuple(places[goal].doors))[1:]
        trips.append(Trip(agent, "false goal", visits(routes, route, t), places[goal].id))
        decoys.append(decoy)
    probabilities = evaluator.measure(
        trips,
        lambda rows: np.maximum(PROGRESS * rows, 1).astype(np.intp) - 1,
        lambda p, indices: p[np.arange(len(p)), :, np.take(decoys, indices)].astype(float),
    )
    return {
        name: FalseGoal(p.mean(0).round(4).tolist(), round(p.max(1).mean().item(), 4))
        for name, p in probabilities.items()
    }


def drift(
    evaluator: Evaluator, matcher: MapMatcher, preferences: Mapping[str, Array], t: float, rng: np.random.Generator
) -> dict[str, Drift]:
    """Each agent keeps their preferences for `BEFORE` trips, and then has other ones for `AFTER` trips."""
    routes = SiteRoutes(matcher.site)
    changed = {agent: _changed(preference, rng) for agent, preference in preferences.items()}
    trips = [*paper_trips(routes, preferences, BEFORE, rng, start=t)]
    trips += paper_trips(routes, changed, AFTER, rng, start=trips[-1].steps[-1].t + DAY)
    results = {}
    for name, outcomes in evaluator.outcomes(trips).items():
        blocks = outcomes["brier"].reshape((BEFORE + AFTER) // BLOCK, -1).mean(1, dtype=float)
        before, after = np.split(blocks, [BEFORE // BLOCK])
        results[name] = Drift(round(before.mean().item(), 4), after.round(4).tolist())
    return results


def _changed(preference: Array, rng: np.random.Generator) -> Array:
    """Gives the same shares to other places, so that the new preference is no easier or harder than the old.

    It has the paper's KL divergence of more than 1, or the most that was found if the shares are too even for that.
    """
    shuffles = rng.permuted(np.tile(preference, (200, 1)), axis=1)
    divergence = np.log(preference / shuffles) @ preference
    return np.asarray(shuffles[np.minimum(divergence, 1).argmax()])
