"""`tomd history`: teaches habits from past trips, whether or not the daemon is running."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from more_itertools import chunked

from tomd.clients.errors import TomdError
from tomd.daemon.privacy.policy import Identity, PrivacyPolicy
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.recovery import settle
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.inference.files.tracks import load_trips
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracker import NO_HABITS
from tomd.inference.tracking.history import MAX_TRIPS
from tomd.inference.tracking.trips import Arrival

_TRIPS_AN_ENTRY = 200  # the daemon learns an entry between two batches, so one must be quick

History = dict[Identity, list[Arrival]]


def read_history(path: Path, settings: Settings, model: SiteModel) -> History:
    if settings.trips.anonymous:
        raise TomdError(NO_HABITS)
    segmenter, history = model.segmenter(settings.trips), defaultdict[Identity, list[Arrival]](list)
    policy = PrivacyPolicy(settings.privacy)
    for trip in load_trips(path, model.matcher, settings.ingest, segmenter):
        if policy.allows(trip.agent) and (arrival := trip.follow(segmenter)[2]):
            history[policy.identity(trip.agent)].append(arrival)
    return history


def lessons(history: History) -> Iterator[tuple[Identity, list[Arrival]]]:
    return ((agent, part) for agent, own in history.items() for part in chunked(own[-MAX_TRIPS:], _TRIPS_AN_ENTRY))


def teach(history: History, settings: Settings, model: SiteModel) -> None:
    """Returns once it has all been learned."""
    with SqliteStore.open(Path(settings.state.dir)) as folder:
        for agent, arrivals in lessons(history):
            folder.post_history(agent, arrivals)
        while folder.has_history():
            if folder.claim():
                settle(folder, AgentRepository(folder, model, settings))
            else:
                time.sleep(0.1)
        folder.database.empty_journal()
