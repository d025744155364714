"""Finds the state folder of a settings file that names none.

Each settings file has a folder of its own under `XDG_STATE_HOME`. A folder lists the files that have used it, each with
a signature of its settings and its map. So a file that was moved, renamed or installed anew finds its folder again, and
a folder that may have lost its file is never passed over in silence.
"""

import hashlib
import os
import tomllib
from contextlib import suppress
from pathlib import Path

import msgspec

from tomd.clients.errors import TomdError
from tomd.daemon.settings.file import BUNDLED
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.database import DATABASE, has_agents
from tomd.daemon.storage.sqlite_store import MOVED
from tomd.inference.site.graph import MAP_FILE

OWNERS = "settings.json"

Signature = tuple[str, str]  # digests of the settings and of the site's map


class StateLocator:
    """The default state folders, as seen from one settings file."""

    def __init__(self, config: Path | None, settings: Settings) -> None:
        self._config, self._named = (config or BUNDLED).resolve(), settings.state.dir
        self._home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "tomd").absolute()
        table, map_file = tomllib.loads(self._config.read_text("utf-8-sig")), Path(settings.site.path, MAP_FILE)
        paths = map_file.read_bytes() if settings.site.path and map_file.exists() else b""
        self._signature = _digest(msgspec.json.encode(table, order="sorted")), _digest(paths)

    def find(self) -> Path:
        """The folder to use. Raises TomdError if the user has to choose."""
        if self._named:
            return Path(self._named)
        owners = {folder: self._owners(folder) for folder in self._folders()}
        own = self._default(self._config)
        while owners.get(own) and str(self._config) not in owners[own]:  # it went along with a file of this name
            own = own.with_name(f"{own.name}-new")
        own = next((folder for folder, files in owners.items() if str(self._config) in files), own)
        if own.exists():
            return own
        candidates = [folder for folder, files in owners.items() if self._may_be_ours(files) and _is_in_use(folder)]
        if len(same := [each for each in candidates if self._signature in owners[each].values()]) == 1:
            return same[0]
        if candidates:
            raise TomdError(
                f"{self._config} has no state yet, but people are stored in {' and '.join(map(str, candidates))}, "
                f'perhaps by this file under another path; to carry on there, set [state] dir = "{candidates[0]}"; '
                f"to start afresh, delete that, or keep it and run: mkdir -m 700 {own}"
            )
        return own

    def others(self, own: Path) -> list[Path]:
        """The other default folders. There are none to think of if the settings name a folder."""
        return [] if self._named else [folder for folder in self._folders() if folder != own]

    def abandoned(self, own: Path) -> list[Path]:
        """The other default folders that hold people, and whose settings file is gone or unknown."""
        return [each for each in self.others(own) if not _any_exists(self._owners(each)) and _is_in_use(each)]

    def register(self, folder: Path) -> None:
        """Notes in the folder that this settings file uses it."""
        owners = {file: signature for file, signature in self._owners(folder).items() if Path(file).exists()}
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(OSError):  # a full disk must not keep the daemon from starting
            (draft := folder / f"{OWNERS}.{os.getpid()}").touch(0o600)
            draft.write_bytes(msgspec.json.encode(owners | {str(self._config): self._signature}))
            draft.replace(folder / OWNERS)

    def _folders(self) -> list[Path]:
        return sorted(path.parent for path in self._home.glob(f"*/{DATABASE}"))

    def _default(self, config: Path) -> Path:
        return self._home / f"{config.stem}-{_digest(bytes(config))[:8]}"

    def _owners(self, folder: Path) -> dict[str, Signature]:
        """A folder of tomd 0.1 has no list, but its name may show that it belongs to a file nearby."""
        if (folder / OWNERS).exists():
            return msgspec.json.decode((folder / OWNERS).read_bytes(), type=dict[str, Signature])
        nearby = (each / f"{folder.name[:-9]}.toml" for each in (self._config.parent, BUNDLED.resolve().parent))
        return {str(file): ("", "") for file in (self._config, *nearby) if self._default(file) == folder}

    def _may_be_ours(self, owners: dict[str, Signature]) -> bool:
        return not _any_exists(owners) or any(settings == self._signature[0] for settings, _ in owners.values())


def _any_exists(owners: dict[str, Signature]) -> bool:
    return any(Path(file).exists() for file in owners)


def _is_in_use(folder: Path) -> bool:
    return not (folder / MOVED).exists() and has_agents(folder / DATABASE)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
