"""The probability of a home, along an eighth evening's walk there, before and after the home is listed.

python -m benchmarks.new_places [SITE]

Each home is a random node that is far from every place, and each walk to it starts at a random place. The stranger
takes the same walk with no history. For comparison, another stranger walks to a place that the site always had.
"""

import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tomd.export.maps.editing import with_places
from tomd.export.simulation.routing import RoutePlanner, SiteRoutes
from tomd.export.simulation.sensors import Phone
from tomd.inference import GoalTracker
from tomd.inference.hivae.features.clock import DAY
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracker import CAMPUS

HOMES, SHORTEST_WALK, FIRST_EVENING = 40, 250.0, 1_767_290_400
FRACTIONS = (0.25, 0.5, 0.75, 1.0)

Walk = list[dict[str, Any]]


def along(tracker: GoalTracker, walk: Walk, goal: str) -> Iterator[float]:
    """The probability of the goals whose ids match the pattern `goal`, at each of the `FRACTIONS`."""
    for fixes in np.split(np.array(walk), (np.array(FRACTIONS[:-1]) * len(walk)).astype(int)):
        yield sum(each.p for each in tracker.update(fixes)[0].goals if fnmatchcase(each.id, goal))


def trial(model: SiteModel, folder: Path, rng: np.random.Generator) -> Iterator[tuple[str, list[float]]]:
    site, routes, top = model.site, SiteRoutes(model.site), len(model.site.places) + 1
    planner, nodes = RoutePlanner.with_random_costs(site, 0.5, rng), site.xy[: site.node_count]
    start = site.places[rng.integers(len(site.places))].doors[0]
    is_far = np.hypot(*(nodes - nodes[start]).T) > SHORTEST_WALK
    home = int(rng.choice(np.flatnonzero(is_far & (model.matcher.nearest_places(nodes)[0] > 1.5 * model.prior.reach))))
    old = site.places[rng.choice([n for n, place in enumerate(site.places) if is_far[place.doors[0]]])]

    def walk(doors: list[int], day: int, agent: str = "ada") -> Walk:
        line = site.xy[routes.points(planner.route(start, tuple(doors)))]
        steps = Phone(10, 6).record(FIRST_EVENING + day * DAY + routes.along(line) / 1.4, line, site.projection, rng)
        return [{"agent": agent, "t": step.t, "lat": step.lat, "lon": step.lon} for step in steps]

    tracker = GoalTracker(model, top=top, own_places=True)
    for *fixes, last in (walk([home], day) for day in range(7)):
        tracker.update([*fixes, last | {"end": True}])
    week = tracker.save()
    yield "as an own place", list(along(tracker, walk([home], 7), "own-*"))
    with_places(site, [{"id": "listed home", **dict(zip(("lat", "lon"), map(str, site.latlon[home])))}]).save(folder)
    tracker = GoalTracker(folder, top=top)
    tracker.restore(week)
    yield "once it is listed", list(along(tracker, walk([home], 7), "listed home"))
    yield "a stranger, to the new place", list(along(tracker, walk([home], 7, "bo"), "listed home"))
    yield "a stranger, to an old place", list(along(tracker, walk(old.doors, 7, "cy"), old.id))


def main(site: str | Path = CAMPUS) -> None:
    model, rng, results = SiteModel(Path(site)), np.random.default_rng(0), defaultdict(list)
    with TemporaryDirectory() as scratch:
        folder = shutil.copytree(site, Path(scratch, "site"))
        for _ in range(HOMES):
            for case, p in trial(model, folder, rng):
                results[case].append(p)
    print(f"{'share of the walk':30}" + "".join(f"{each:7.0%}" for each in FRACTIONS))
    for case, rows in results.items():
        print(f"{case:30}" + "".join(f"{each:7.2f}" for each in np.mean(rows, 0)))


if __name__ == "__main__":
    main(*sys.argv[1:])
