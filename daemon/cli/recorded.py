"""How commands read the recorded trips, and have a new model loaded, on one machine or in a cluster."""

import asyncio
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from typing import cast

from tomd.clients.errors import TomdError
from tomd.daemon.privacy.policy import Identity, PrivacyPolicy
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.database import DATABASE
from tomd.daemon.storage.recording import ANONYMOUS, RecordedTrip, Recording, kept_since
from tomd.daemon.storage.sqlite_store import MOVED, SqliteStore
from tomd.inference.files.tracks import Trip
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step


def recorded_trips(settings: Settings, matcher: MapMatcher) -> list[Trip]:
    """The recorded trips in the order in which they began. Raises TomdError, with the reason, if there are none.

    These settings decide which are kept and under what name, even if the daemon has yet to be restarted with them.
    Each trip's steps are still packed in a `Track`, which can be indexed and iterated, but not sliced.
    """
    if not (days := settings.state.record_days):
        raise TomdError("no trips are recorded, since state.record_days is 0; set it, and restart the daemon")
    (stored, salt), policy, since = _read(settings), PrivacyPolicy(settings.privacy), kept_since(days)

    @cache
    def name_of(identity: Identity) -> str | None:
        if identity.name == ANONYMOUS:
            return ANONYMOUS
        real_name = policy.real_name(identity, salt)
        return policy.name(real_name) if real_name and policy.allows(real_name) else None

    kept, left_out = dict[tuple[str, str], RecordedTrip](), Counter[str]()
    for identity, trip in stored:
        if trip.recorded < since:
            continue
        if (name := name_of(identity)) is None:
            left_out["are of agents that [privacy] leaves out, or has no key for"] += 1
        elif placed := trip.on(matcher, settings.ingest.max_off_map):
            kept[name, trip.id] = placed
        else:
            left_out["do not lie on this site's map"] += 1
    reasons = "; ".join(f"{count} {reason}" for reason, count in left_out.items())
    if not kept:
        where = settings.cluster if settings.cluster.nats else settings.state.dir
        cause = reasons or f"none has ended in the last {days:g} days while a daemon ran with state.record_days"
        raise TomdError(f"{where} has no recorded trips to use: {cause}")
    if reasons:
        print(f"some recorded trips are left out: {reasons}", file=sys.stderr)
    ordered = sorted(kept.items(), key=lambda each: each[1].steps[0].t)
    return [
        Trip(name or f"track-{trip_id}", trip_id, cast(list[Step], trip.steps), trip.goal)
        for (name, trip_id), trip in ordered
    ]


def request_reload(settings: Settings) -> None:
    """Has the daemons that are running load their site again, as SIGHUP does."""
    if settings.cluster.nats:
        from tomd.daemon.cli import recorded_in_cluster

        asyncio.run(recorded_in_cluster.request_reload(settings))
    else:
        with SqliteStore.open(Path(settings.state.dir)) as folder:
            folder.set_note("reloads", folder.note("reloads") + 1)


def _read(settings: Settings) -> Recording:
    if settings.cluster.nats:
        from tomd.daemon.cli import recorded_in_cluster

        return asyncio.run(recorded_in_cluster.read(settings))
    if not ((path := Path(settings.state.dir)) / DATABASE).exists():
        raise TomdError(f"no trips are recorded, since no daemon has used {path}; is --config right?")
    if (path / MOVED).exists():
        raise TomdError(f"{path} was moved into a cluster, with its recorded trips; use the cluster's settings")
    with SqliteStore.open(path) as folder:
        return folder.recording()
