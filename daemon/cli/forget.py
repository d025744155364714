"""`tomd forget`: erases a person from memory, the store and the broker, whether or not the daemon is running."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from tomd.clients.errors import TomdError
from tomd.daemon.cli.forget_retained import clear_retained
from tomd.daemon.privacy.policy import Identity, PrivacyPolicy, owners
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.eraser import FolderEraser
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.inference.hivae.site_model import SiteModel

MANY = 10  # agents under one name, past which it is more likely a group than a person


class Eraser(Protocol):
    """A state folder or a cluster, as `tomd forget` needs it."""

    @property
    def has_broker(self) -> bool:
        """Whether a broker is holding retained messages."""

    def identities(self) -> tuple[list[Identity], bytes]:
        """Everyone who is stored, and the store's salt."""

    def erase(self, names: set[str], person: str | None) -> None:
        """Returns once the agents are erased, and no event from before can still arrive."""

    def finish(self, names: set[str]) -> Iterator[str]:
        """Called once the broker is clear of the agents. Yields what the user should know."""


class Matches(NamedTuple):
    """The stored agents that a search for one person found, and those that it could not rule out."""

    agents: dict[str, str]  # from the stored name to the real one, if that is known
    unidentified: set[str]  # the other stored names that no key explains
    unsealed: set[str]  # those of them that tomd 0.1 stored, if its key is shown to be a known one


def search(stored: tuple[list[Identity], bytes], person: str | None, policy: PrivacyPolicy) -> Matches:
    """Finds the agent of this name, real or not, and those below it, such as `ada/phone` for `ada`."""
    (identities, salt), exact = stored, policy.names(person) if person else set()
    known = {each.name: real for each in identities if (real := policy.real_name(each, salt))}
    unknown = {each for each in identities if each.name not in known}
    agents = {name: real for name, real in known.items() if name in exact or person in owners(real)}
    unsealed = {each.name for each in unknown if not each.sealed}
    agents |= {each.name: person for each in unknown if person and each.name in exact}
    unidentified = {each.name for each in unknown} - exact
    return Matches(agents, unidentified, unsealed - exact if unsealed & exact else set())


def forget(person: str | None, settings: Settings, others: list[Path], even_many: bool = False) -> Iterator[str]:
    """Yields what there is to tell, and raises TomdError if anything may remain. `others` are other state folders.

    With no `person`, it erases the agents that no key explains.
    """
    policy, eraser = PrivacyPolicy(settings.privacy), _eraser(settings)
    matches = search(eraser.identities(), person, policy)
    if len(matches.agents) > MANY and not even_many:
        raise TomdError(f"{len(matches.agents)} agents are named {person}/...; to erase every one of them, add --all")
    erased, found, unsealed = set[str](), matches.agents, matches.unsealed
    names = {policy.name(person), *found} if person else matches.unidentified
    while names:  # the broker's queue may have brought more of the person's devices
        eraser.erase(names, person)
        erased |= names
        matches = search(eraser.identities(), person, policy)
        names, found = matches.agents.keys() - erased, found | matches.agents
    notes = clear_retained(person, erased, settings) if eraser.has_broker else []
    notes += eraser.finish(erased)
    if person is None:
        yield f"forgotten: {len(erased)} agents that no key explains"
    else:
        _check_nothing_remains(person, matches.unidentified - unsealed, others, policy)
        yield _summary(found.values(), len(unsealed), settings)
    yield from notes
    with suppress(TomdError):
        if settings.site.path and SiteModel(Path(settings.site.path), "cpu").real_trips:
            yield f"{settings.site.path} was trained on real trips; if any were this agent's, retrain it without them"


def _eraser(settings: Settings) -> Eraser:
    if not settings.cluster.nats:
        return FolderEraser(settings)
    from tomd.daemon.cli.cluster import ClusterEraser

    return ClusterEraser(settings)


def _summary(agents: Iterable[str], unsealed: int, settings: Settings) -> str:
    if not (names := ", ".join(sorted(set(agents)))):
        where = settings.cluster if settings.cluster.nats else settings.state.dir
        if settings.trips.anonymous:
            return f"{where} held nothing under that name, since anonymous tracks are never stored under their ids"
        return f"{where} held nothing under that name; are the name and --config right?"
    doubt = f"; tomd 0.1 stored {unsealed} other pseudonyms, so if the person had more devices, forget each by its name"
    return f"forgotten: no event, habit or posterior of {names} is left{doubt if unsealed else ''}"


def _check_nothing_remains(person: str, unidentified: set[str], others: list[Path], policy: PrivacyPolicy) -> None:
    remains = []
    if unidentified:
        remains.append(
            f"{len(unidentified)} agents are stored under pseudonyms that no key explains, and may be this person; "
            "name the old key in privacy.former_key_file, or erase them all with `tomd forget --unidentified`"
        )
    for path in others:
        with SqliteStore.open(path) as folder:
            if search((folder.identities(), folder.salt), person, policy).agents:
                remains.append(
                    f"the name is also stored in {path}; run this again with that folder's settings, or delete it"
                )
    if remains:
        raise TomdError(f"whatever these settings know of {person} is erased, but {'; and '.join(remains)}")
