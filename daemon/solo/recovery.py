"""Brings a state folder up to date before it is served: with its log, the commands' requests and the settings."""

import time
from collections import Counter

from more_itertools import chunked

from tomd.daemon.ledger import Ledger
from tomd.daemon.privacy import PrivacyPolicy
from tomd.daemon.reconcile import reconcile, report
from tomd.daemon.settings import Settings
from tomd.daemon.solo.folder import Folder
from tomd.inference.habits import DAY
from tomd.inference.model import Model


def recover(folder: Folder, model: Model | None, settings: Settings) -> Ledger:
    """The ledger of a folder that has been claimed."""
    ledger, policy = Ledger(folder, model, settings), PrivacyPolicy(settings.privacy)
    _erase_forgotten(folder, ledger)
    if folder.note("privacy") == policy.fingerprint:
        return ledger
    settle(folder, ledger)
    list(ledger.checkpoint())
    _apply_privacy(folder, policy, settings.state.keep_days * DAY)
    return Ledger(folder, model, settings)


def settle(folder: Folder, ledger: Ledger) -> None:
    """Does all that the folder's inboxes ask."""
    _erase_forgotten(folder, ledger)
    for identity, arrivals in folder.take_history():
        ledger.teach(identity, arrivals, time.time())


def _erase_forgotten(folder: Folder, ledger: Ledger) -> None:
    if names := set(folder.forgetting(erased=False)):
        ledger.erase(names, time.time())


def _apply_privacy(folder: Folder, policy: PrivacyPolicy, keep: float) -> None:
    """Each agent is changed in one transaction, and the settings are noted last, so a crash is harmless."""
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
