"""Keeps anonymous tracks, which live in memory alone."""

from collections.abc import Iterable

from tomd.daemon.privacy.policy import Identity
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.repository import AgentRepository
from tomd.inference.tracking.track_ends import EndingTrackTable
from tomd.inference.tracking.trips import Arrival


class TrackRepository(AgentRepository):
    """The `AgentRepository` for anonymous tracks. It neither stores a track's id nor looks it up in the store.

    People who were stored earlier are not served. They can still be forgotten, and they expire as they would have.
    """

    _is_anonymous = True

    def __init__(self, people: AgentRepository, settings: Settings) -> None:
        """`people` is the recovered repository of the same store."""
        list(people.checkpoint())  # so that the log has nothing to replay as a track
        people.drop(list(people.agents))
        super().__init__(people.store, people.tracker.model, settings)
        self._people, self.tracks = people, EndingTrackTable(settings.ingest)
        self.tracker.agents = self._agents = self.tracks
        self.tracker.use(self.tracker.model)
        self._shown.clear()

    def commit(self) -> None:
        self._uncommitted.clear()
        self._withdrawn.clear()

    def save(self, names: list[str]) -> None:
        self._unsaved.difference_update(names)

    def silent(self, since: float) -> list[str]:
        return []

    def teach(self, identity: Identity, arrivals: list[Arrival], now: float) -> None:
        self._people.teach(identity, arrivals, now)

    def hide(self, names: Iterable[str]) -> None:
        """Stops showing the tracks until they are next reported."""
        self._shown.difference_update(names)

    def drop_unheard(self, now: float) -> None:
        """Ends the tracks that are silent, and lets those leave memory that have long been silent and cleared."""
        self.tracks.end_silent(now)
        self.drop([track.name for track in self.tracks.unheard(now) if track.name not in self._shown])
