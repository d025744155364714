"""A settings file finds its state folder again, or the user is asked to choose."""

import hashlib
import shutil

import pytest

from tests.support import ROOT, failure, tomd
from tomd.clients.errors import TomdError
from tomd.daemon.settings.file import load_settings
from tomd.daemon.storage.location import StateLocator

STATE = ROOT / "tests/released/state-2/state.db"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    return tmp_path / "home/tomd"


def write(path, text="publish.top = 3"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def find(config):
    return StateLocator(config, load_settings(config)).find()


def use(config):
    """As a daemon that has stored someone."""
    locator = StateLocator(config, load_settings(config))
    locator.register(folder := locator.find())
    shutil.copy(STATE, folder)
    return folder


def released(home, config):
    (folder := home / f"{config.stem}-{hashlib.sha256(bytes(config)).hexdigest()[:8]}").mkdir(parents=True)
    shutil.copy(STATE, folder)
    return folder


def test_a_file_keeps_its_folder_when_it_is_edited_renamed_moved_or_installed_elsewhere(home, tmp_path):
    folder = use(first := write(tmp_path / "a.toml", "publish.top = 9"))
    assert use(write(first)) == folder
    assert use(renamed := first.rename(tmp_path / "b.toml")) == folder
    assert use(write(tmp_path / "clone/b.toml", "# the same settings\n[publish]\ntop = 3")) == folder
    assert find(write(renamed, "publish.top = 4")) == folder
    assert find(write(first, "publish.top = 5")) != folder


def test_other_settings_get_a_folder_of_their_own(home, tmp_path):
    folders = {use(write(tmp_path / name / "tomd.toml", f"publish.top = {n + 1}")) for n, name in enumerate("ab")}
    assert {folder.parent for folder in folders} == {home}
    assert len(folders) == 2


def test_a_file_that_was_both_moved_and_edited_must_choose_and_either_choice_works(home, tmp_path):
    folder = use(old := write(tmp_path / "a.toml"))
    old.unlink()
    with pytest.raises(TomdError, match=f'dir = "{folder}"') as refusal:
        find(new := write(tmp_path / "b.toml", "publish.top = 4"))
    assert find(write(tmp_path / "c.toml", f'state.dir = "{folder}"')) == folder
    (own := home / str(refusal.value).rpartition("/")[2]).mkdir()
    assert find(new) == own
    assert StateLocator(new, load_settings(new)).abandoned(own) == [folder]


def test_the_same_settings_for_another_map_must_choose(home, tmp_path):
    for name, site in [("a", "deploy/campus"), ("b", "tests/released/site-1")]:
        shutil.copytree(ROOT / site, tmp_path / name / "site")
        write(tmp_path / name / "tomd.toml", 'site.path = "site"')
    use(tmp_path / "a/tomd.toml")
    with pytest.raises(TomdError, match="has no state yet"):
        find(tmp_path / "b/tomd.toml")


def test_a_released_folder_is_found_and_is_never_passed_over_in_silence(home, tmp_path):
    folder = released(home, config := write(tmp_path / "a.toml"))
    assert find(config) == folder
    assert find(write(tmp_path / "b.toml", "publish.top = 4")) != folder
    moved = config.rename(tmp_path / "c.toml")
    for command in ((), ("forget", "bo"), ("check",)):
        assert str(folder) in failure(*command, "--config", moved)


def test_forget_fails_while_another_default_folder_has_the_name(home, tmp_path):
    one, other = (write(tmp_path / f"{n}.toml", f"publish.top = {n}") for n in (1, 2))
    use(one)
    assert f"also stored in {use(other)}" in failure("forget", "ada", "--config", one)
    assert "ada/phone is left" in tomd("forget", "ada", "--config", other).stdout


def test_the_log_names_the_folder_and_a_moved_file_serves_the_same_people(home, daemon, tmp_path):
    service = daemon(state={"dir": ""}).start()
    service.post({"agent": "ada", "node": "0-0"})
    service.stop()
    service.config = service.config.rename(service.config.with_name("renamed.toml"))
    assert service.start().post({"agent": "ada", "node": "0-1"})["accepted"] == 1
    assert service.json("/v1/goals/ada")["seq"] == 2
    (folder,) = home.iterdir()
    assert service.log.count(f'"folder": "{folder}"') == 2
