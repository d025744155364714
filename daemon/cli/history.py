"""`tomd history`: teaches habits from past trips, whether or not the daemon is running."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from more_itertools import chunked

from tomd.clients.errors import TomdError
from tomd.daemon.privacy.policy import Identity, PrivacyPolicy
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.recovery import settle
from tomd.daemon.storage.repository import AT_ONCE, AgentRepository
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.inference.files.imports import arrivals_of, count_stored, load_past_trips
from tomd.inference.files.reading import Reading
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracker import NO_HABITS
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.history import MAX_TRIPS
from tomd.inference.tracking.trips import Arrival

_TRIPS_AN_ENTRY = 200  # the daemon learns an entry between two batches, so one must be quick

History = dict[Identity, list[Arrival]]
Stored = dict[str, Agent]


def read_history(path: Path, settings: Settings, model: SiteModel, reading: Reading) -> History:
    if settings.trips.anonymous:
        raise TomdError(NO_HABITS)
    segmenter, policy = model.segmenter(settings.trips), PrivacyPolicy(settings.privacy)
    trips = load_past_trips(path, segmenter, settings.ingest, reading)
    allowed = [trip for trip in trips if policy.allows(trip.agent)]
    reading.left_out["trips of agents outside privacy.allow"] += len(trips) - len(allowed)
    arrivals = arrivals_of(allowed, segmenter, reading.left_out)
    return {policy.identity(name): own for name, own in arrivals.items()}


def lessons(history: History) -> Iterator[tuple[Identity, list[Arrival]]]:
    return ((agent, part) for agent, own in history.items() for part in chunked(own[-MAX_TRIPS:], _TRIPS_AN_ENTRY))


def teach(history: History, settings: Settings, model: SiteModel) -> tuple[Stored, Stored]:
    """Returns the stored agents as they were before, and as they are once it has all been learned."""
    with SqliteStore.open(Path(settings.state.dir)) as folder:

        def post(entries: Iterable[tuple[Identity, list[Arrival]]]) -> Stored:
            for part in chunked(entries, AT_ONCE):
                with folder.database.transaction():
                    for agent, arrivals in part:
                        folder.post_history(agent, arrivals)
            while folder.has_history():
                if folder.claim():
                    settle(folder, AgentRepository(folder, model, settings))
                else:
                    time.sleep(0.1)
            return {name: folder.load(name) or Agent(name) for name, _ in history}

        # An entry with no trips has its agent saved, with whatever it has learned since the last checkpoint.
        stored = post((agent, []) for agent in history), post(lessons(history))
        folder.database.empty_journal()
    return stored


def summary(history: History, before: Stored, after: Stored, reading: Reading) -> list[str]:
    """Lines that say what was stored, what was read, and what was left out and why."""
    left_out = reading.left_out
    counts = [count_stored(own, before[name].memory, after[name], left_out) for (name, _), own in history.items()]
    lines = [f"learned from {sum(counts)} trips of {sum(map(bool, counts))} agents", *reading.lines()]
    if (offered := sum(map(len, history.values()))) > sum(counts):
        lines.append(f"offered {offered} trips of {len(history)} agents in all")
    return lines
