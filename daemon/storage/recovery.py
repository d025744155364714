"""Brings a state folder up to date before it is served: with its log, the commands' requests and the settings."""

import math
import time
from collections import Counter

from more_itertools import chunked

from tomd.daemon.privacy.policy import PrivacyPolicy
from tomd.daemon.privacy.reconcile import reconcile, report
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.inference.hivae.features.habits import DAY
from tomd.inference.hivae.site_model import SiteModel


def recover(folder: SqliteStore, model: SiteModel | None, settings: Settings) -> AgentRepository:
    """Opens the repository of a folder that has been claimed."""
    repository, policy = AgentRepository(folder, model, settings), PrivacyPolicy(settings.privacy)
    _erase_forgotten(folder, repository)
    if not settings.state.record_days and list(folder.expire_recorded(math.inf)):
        folder.database.scrub()
    if folder.note("privacy") == policy.fingerprint:
        return repository
    settle(folder, repository)
    list(repository.checkpoint())
    _apply_privacy(folder, policy, settings.state.keep_days * DAY)
    return AgentRepository(folder, model, settings)


def settle(folder: SqliteStore, repository: AgentRepository) -> None:
    """Does all that the folder's inboxes ask."""
    _erase_forgotten(folder, repository)
    for identity, arrivals in folder.take_history():
        repository.teach(identity, arrivals, time.time())


def _erase_forgotten(folder: SqliteStore, repository: AgentRepository) -> None:
    if names := set(folder.forgetting(erased=False)):
        repository.erase(names, time.time())


def _apply_privacy(folder: SqliteStore, policy: PrivacyPolicy, keep: float) -> None:
    """Reconciles every stored agent. The settings are noted last, so after a crash it is just done again."""
    now, counts = time.time(), Counter[str]()
    names = [agent.name for agent in folder.states() if reconcile(agent, policy, folder.salt, keep, now)]
    for part in chunked(names, 1_000):
        with folder.database.transaction():
            for name in part:
                if (agent := folder.load(name)) and (change := reconcile(agent, policy, folder.salt, keep, now)):
                    folder.move(name, change.agent, is_served=change.kind == "renamed")
                    counts[change.kind] += 1
    if counts.keys() - {"unidentified"}:
        folder.database.scrub()
    folder.set_note("privacy", policy.fingerprint)
    report(counts)
