"""What the daemons of a cluster should have in common, as digests that give nothing away."""

import hashlib

import msgspec

from tomd.daemon.privacy.policy import PrivacyPolicy
from tomd.daemon.settings.sections import Settings

# With any of these unlike, one person would have two names, or their events would be refused by some daemons.
MUST_AGREE = {"privacy.pseudonym_key_file", "privacy.allow", "[site]", "[llm]"}

SettingsDigest = dict[str, str]


def digest_settings(settings: Settings) -> SettingsDigest:
    values = {
        "privacy.pseudonym_key_file": PrivacyPolicy(settings.privacy).name("tomd"),
        "[site]": bool(settings.site.path),
        "[llm]": bool(settings.llm.model),
        "privacy.allow": settings.privacy.allow,
        "privacy.own_places": settings.privacy.own_places,
        "state.keep_days": settings.state.keep_days,
        "state.record_days": settings.state.record_days,
        "llm.model": settings.llm.model,
        **{name: getattr(settings, name) for name in ("ingest", "trips", "publish", "source")},
    }
    return {name: hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:8] for name, value in values.items()}


def unlike(one: SettingsDigest, other: SettingsDigest) -> set[str]:
    return {name for name, value in one.items() if other.get(name) != value}
