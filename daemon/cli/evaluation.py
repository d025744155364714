"""`tomd simulate` and `tomd eval`, which make trips and score a model on them."""

import sys
from argparse import Namespace
from functools import partial

from tomd.clients.errors import TomdError
from tomd.inference.files.reading import Reading
from tomd.inference.files.tracks import load_trips, read_trips, write_trips
from tomd.inference.site.graph import Site
from tomd.inference.site.matching import MapMatcher
from tomd.inference.tracking.admission import IngestRules
from tomd.inference.tracking.trips import TripRules


def simulate(arguments: Namespace) -> None:
    import numpy as np

    from tomd.export.simulation.days import community_days
    from tomd.export.simulation.paper import paper_trips
    from tomd.export.simulation.people import community_trips
    from tomd.export.simulation.routing import SiteRoutes
    from tomd.export.simulation.tracks import simulate_tracks

    site, rng = Site.load(arguments.site), np.random.default_rng(arguments.seed)
    if arguments.style == "realistic" and site.frame.metric:
        trips = simulate_tracks(MapMatcher(site), arguments.trips * arguments.agents, rng)
        for trip in trips:
            trip.name = ""  # a people tracker knows nothing of trips
    elif arguments.style == "realistic":
        trips = community_trips(SiteRoutes(site), MapMatcher(site), [arguments.trips] * arguments.agents, rng)
    elif arguments.style == "days":
        trips = community_days(SiteRoutes(site), MapMatcher(site), [arguments.trips] * arguments.agents, rng)
    else:
        tastes = {f"walker-{n + 1}": rng.dirichlet(np.ones(len(site.places))) for n in range(arguments.agents)}
        paths = 5 if arguments.style == "paper-top5" else 1
        trips = list(paper_trips(SiteRoutes(site), tastes, arguments.trips, rng, paths))
    write_trips(arguments.out, trips, site.frame)
    count = arguments.trips * arguments.agents if arguments.style == "days" else len(trips)
    print(f"wrote {count} trips of {len({trip.agent for trip in trips})} agents to {arguments.out}")


def evaluate(arguments: Namespace) -> None:
    from tomd.export.evaluation import evaluate, report, streams
    from tomd.inference.hivae.site_model import SiteModel

    model = SiteModel(arguments.site)
    read = partial(load_trips, matcher=model.matcher, rules=IngestRules(), segmenter=model.segmenter(TripRules()))
    if arguments.every and not arguments.uncut:
        raise TomdError("--every goes with --uncut")
    trips = read(arguments.trips, reading=(scored := Reading(arguments.agent)))
    earlier = Reading(arguments.agent)
    history = read(arguments.history, reading=earlier) if arguments.history else []
    if arguments.uncut:
        paths = arguments.trips, arguments.history
        tracks, past = (read_trips(path, model.site, Reading(arguments.agent)) if path else [] for path in paths)
        trips = streams.true_trips(trips, tracks)
    plan = evaluate.EvaluationOptions(
        arguments.baselines, arguments.experiments, arguments.ablations, arguments.minutes, arguments.seed
    )
    results = evaluate.evaluate(model, history, trips, plan)
    if arguments.uncut:
        results.uncut = streams.score_streams(model, past, tracks, trips, arguments.every or 0)
        results.models[streams.UNCUT] = results.uncut.goals
    print(report.as_json(results) if arguments.json else report.as_tables(results), flush=True)
    print(*scored.lines(), *earlier.lines(), sep="\n", file=sys.stderr)
    if later := len(history) - results.history:
        print(f"{later} trips of the history were left out: they come after scored trips", file=sys.stderr)
    if arguments.plots:
        report.plot(results, arguments.plots)
