"""Applies the `[privacy]` settings to an agent that was stored under other settings."""

from collections import Counter
from typing import Literal, NamedTuple

import structlog
from msgspec.structs import replace

from tomd.daemon.privacy.policy import Identity, PrivacyPolicy
from tomd.inference.hivae.features.habits import DAY
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.trips import TripState

GRACE = 7 * DAY  # for which an excluded agent's habits are kept, in case `allow` has a mistake

log = structlog.get_logger()


class Change(NamedTuple):
    """What is to become of a stored agent. Only one that is `renamed` is still served."""

    kind: Literal["renamed", "excluded", "unidentified"]
    agent: Agent  # as it is to be stored


def reconcile(agent: Agent, policy: PrivacyPolicy, salt: bytes, keep: float, now: float) -> Change | None:
    """None if the agent is stored as the settings would have it. `keep` is `state.keep_days` in seconds."""
    real_name = policy.real_name(Identity(agent.name, agent.sealed_name), salt)
    if real_name is None:
        return Change("unidentified", agent)
    heard = agent.heard if agent.heard_before_exclusion is None else agent.heard_before_exclusion
    if policy.allows(real_name):
        name, sealed = policy.identity(real_name)
        wanted = replace(agent, name=name, sealed_name=sealed, heard=heard, heard_before_exclusion=None)
        return None if wanted == agent else Change("renamed", wanted)
    name, sealed = policy.excluded_identity(real_name, salt)
    wanted = replace(agent, name=name, sealed_name=sealed, journey=TripState(), episode=None, backlog=None)
    # An agent expires `keep` after it was last heard, so this ends its stay within the grace period.
    wanted.heard, wanted.heard_before_exclusion = min(agent.heard, now - keep + GRACE), heard
    return None if wanted == agent else Change("excluded", wanted)


def report(counts: Counter[str]) -> None:
    """Logs how many agents were changed in each way."""
    if counts["renamed"]:
        log.info("stored agents now go by the names that [privacy] gives", agents=counts["renamed"])
    if counts["excluded"]:
        log.warning("stored agents outside privacy.allow are erased in 7 days", agents=counts["excluded"])
    if counts["unidentified"]:
        hint = "if the key has changed, privacy.former_key_file carries their habits over"
        log.warning("stored pseudonyms that no key explains are not served", agents=counts["unidentified"], hint=hint)
