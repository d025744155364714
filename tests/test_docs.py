"""The manual's commands and examples, as they are written but for their ports."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from matplotlib import pyplot

from tests.support import ROOT, Daemon, eventually, free_port, get, latlon, program, tomd
from tomd.inference import RefusedEventsWarning


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def write_extract(path):
    corners = [(north, east) for north in (0, 150, 300) for east in (0, 150, 300)]
    amenities = {0: "Library", 2: "Canteen", 8: "Clinic"}
    tags = {n: f'<tag k="amenity" v="{name.lower()}"/><tag k="name" v="{name}"/>' for n, name in amenities.items()}
    nodes = [
        '<node id="{}" lat="{}" lon="{}">{}</node>'.format(n + 1, *latlon(*at), tags.get(n, ""))
        for n, at in enumerate(corners)
    ]
    lines = [(1, 2, 3), (4, 5, 6), (7, 8, 9), (1, 4, 7), (2, 5, 8), (3, 6, 9)]
    references = ["".join(f'<nd ref="{node}"/>' for node in line) for line in lines]
    ways = [f'<way id="{n + 1}">{each}<tag k="highway" v="footway"/></way>' for n, each in enumerate(references)]
    path.write_text(f'<osm version="0.6">{"".join(nodes + ways)}</osm>')


def test_the_guide_leads_from_a_download_to_a_subscribed_robot(tmp_path):
    write_extract(tmp_path / "map.osm")
    mqtt, http, (lat, lon) = free_port(), free_port(), latlon(0, 100)
    folders = [Path(sys.executable).parent, Path(program("mosquitto")).parent, os.environ["PATH"]]
    variables = {"CLONE": ROOT, "LAT": lat, "LON": lon, "XDG_STATE_HOME": tmp_path, "PATH": ":".join(map(str, folders))}
    loopback = f"listener {mqtt} 127.0.0.1"
    changes = {
        "1883": str(mqtt),
        "train my-site": "train my-site --minutes 0.03",
        "[site]": f'[http]\nlisten = "127.0.0.1:{http}"\n[site]',
        "mosquitto -c": f"sed -i 's/^listener.*/{loopback}/' mosquitto.conf\nmosquitto -c",
    }
    groups, environment = [], os.environ | {name: str(value) for name, value in variables.items()}
    try:
        for number, block in enumerate(blocks("docs/guide.md", "sh")):
            for old, new in changes.items():
                block = block.replace(old, new)
            with (tmp_path / "out").open("w") as out:
                groups.append(
                    subprocess.Popen(["bash", "-ec", block], cwd=tmp_path, env=environment, stdout=out, process_group=0)
                )
            assert groups[-1].wait(120) == 0, number
            if "tomd.toml &" in block:
                eventually(lambda: get(f"http://127.0.0.1:{http}/readyz"))
    finally:
        for group in groups:
            with suppress(ProcessLookupError):
                os.killpg(group.pid, signal.SIGKILL)
    posterior = json.loads((tmp_path / "out").read_text())
    assert (posterior["agent"], {goal["name"] for goal in posterior["goals"]}) == (
        "ada/phone",
        {"Library", "Canteen", "Clinic"},
    )


@pytest.fixture
def campus(tmp_path):
    with Daemon(tmp_path, ROOT / "deploy/campus").start() as daemon:
        yield daemon


def test_the_readmes_fixes_give_the_posterior_that_it_shows(campus):
    (block,) = (block for block in blocks("README.md", "sh") if "mosquitto_pub" in block)
    *fixes, subscribe = re.sub(r"mosquitto_(.ub)", lambda m: f"{program(m[0])} -p {campus.port}", block).splitlines()
    subprocess.run("\n".join(fixes), shell=True, check=True)
    eventually(lambda: (campus.json("/v1/goals/ada") or {}).get("seq") == len(fixes))
    got, shown = (
        json.loads(subprocess.check_output(f"{subscribe} -C 1", shell=True)),
        json.loads(blocks("README.md", "json")[0]),
    )
    assert got.keys() == shown.keys()
    for goal in shown["goals"]:
        assert {each["id"]: each["p"] for each in got["goals"]}[goal["id"]] == pytest.approx(goal["p"], abs=0.05)


async def test_each_python_example_prints_adas_posterior(campus):
    campus.post({"agent": "ada", "lat": 60.1704, "lon": 24.9456})
    for code in blocks("README.md", "python") + blocks("docs/robots.md", "python"):
        code = code.replace("127.0.0.1:1883", f"127.0.0.1:{campus.port}")
        example = await asyncio.create_subprocess_exec(sys.executable, "-uc", code, stdout=subprocess.PIPE, cwd="/")
        try:
            assert b"ada" in await asyncio.wait_for(example.stdout.readline(), 20), code
        finally:
            with suppress(ProcessLookupError):
                example.kill()
            await example.wait()


def test_the_librarys_page_runs_from_top_to_bottom_and_draws_a_trip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    tomd(*blocks("docs/library.md", "sh")[0].split()[1:])
    pyplot.switch_backend("agg")
    examples, names = blocks("docs/library.md", "python"), {}
    with pytest.warns(RefusedEventsWarning, match="swapped") as caught:
        exec("".join(examples), names)
    assert len(caught) == 1
    assert len(pyplot.gca().collections) == names["last_trip"].name.nunique() > 5
    pyplot.close()


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}) |" not in readme] == []


def test_every_link_between_pages_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert not anchor or anchor in anchors, (page.name, anchor)
