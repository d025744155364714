import asyncio
import json
import random

import aiohttp
import jsonschema
import pytest
import trustme

from tests.support import ROOT, eventually, fixes, retained, until_now, walk
from tomd.clients.messages import MAX_MESSAGE_BYTES
from tomd.clients.schemas import SCHEMAS
from tomd.daemon.web.cache import PosteriorCache


async def ask(service, path, method="GET", **options):
    async with aiohttp.request(method, service.http + path, **options) as response:
        return response.status, await response.text()


async def test_posted_events_are_committed_answered_one_by_one_and_published(daemon):
    service, events = daemon(publish={"format": "msgpack"}).start(), fixes(until_now(walk("0-0 0-1")))
    answer = service.post([*events, {"lat": 1}, events[0]], "/v1/events/staff/%C3%85da")
    assert answer["accepted"] == len(events)
    assert [(each["index"] - len(events), each["reason"]) for each in answer["refused"]] == [
        (0, "malformed"),
        (1, "late"),
    ]
    posterior = service.json("/v1/goals/staff/%C3%85da")
    assert (posterior["agent"], posterior["seq"]) == ("staff/Åda", len(events))
    assert service.json("/v1/goals") == [posterior]
    assert retained(service, "tomd/goals/#", "-F", "%t") == "tomd/goals/staff/Åda"
    jsonschema.validate(posterior, service.json("/v1/schemas/posterior.json"))
    jsonschema.validate(events, service.json("/v1/schemas/event.json"))
    for path, method, data, status in [
        ("/v1/goals/nobody", "GET", None, 404),
        ("/v1/events", "POST", b"", 400),
        ("/v1/events", "POST", b'{"node": "0-0"}', 400),
        ("/v1/events/a%23", "POST", b'{"node": "0-0"}', 400),
        ("/v1/events/ada", "POST", aiohttp.BytesPayload(b" " * 999_999), 400),
        ("/page/%2e%2e/api.py", "GET", None, 404),
    ]:
        assert (await ask(service, path, method, data=data))[0] == status, path


@pytest.mark.filterwarnings("ignore::ResourceWarning")
async def test_a_body_past_the_limit_is_refused(daemon):
    assert (await ask(daemon().start(), "/v1/events/ada", "POST", data=b" " * (MAX_MESSAGE_BYTES + 9)))[0] == 413


async def test_the_stream_gives_the_latest_then_each_change_and_then_the_clearing(daemon):
    service = daemon(trips={"lost_after": 1}, publish={"clear_after": 1.5}).start()
    service.post([{"agent": name, "node": "0-0"} for name in ("ada", "bo")])
    async with aiohttp.request("GET", service.http + "/v1/stream?agent=ada") as stream, asyncio.timeout(20):
        events = [await stream.content.readuntil(b"\n\n") for _ in range(4)]
    assert [json.loads(event.removeprefix(b"data: "))["status"] for event in events[1:3]] == ["tracking", "lost"]
    assert events[3] == b'event: cleared\ndata: {"agent":"ada"}\n\n'


def test_a_reader_that_follows_the_changes_has_what_the_cache_has():
    rng, cache, known, cursor = random.Random(0), PosteriorCache("json"), {}, "another-7"
    for step in range(2_000):
        cache.put(str(rng.randrange(12)), rng.choice([b"", b"%d" % step, b"%d" % step]))
        if rng.random() < 0.3:
            cursor, changed, remaining = cache.since(cursor)
            assert all(known.get(name) != cache.json(name) for name in changed)
            known |= {name: cache.json(name) for name in changed}
            known = {name: known[name] for name in (known if remaining is None else remaining)}
            assert known == {name: cache.json(name) for name in cache.agents()}
        if rng.random() < 0.005:
            cache = PosteriorCache("json")  # as after a restart
    for cursor in ("", "-", cache.since("").cursor + "9" * 5_000, cache.since("").cursor + "²"):
        assert cache.since(cursor).remaining == cache.agents()


async def test_another_origin_or_a_rebound_name_can_neither_read_nor_post(daemon):
    service = daemon().start()
    for headers in (
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"},
        {"Host": "elsewhere.example"},
        {"Host": "127.0.0.1.example", "Sec-Fetch-Site": "same-origin"},
    ):
        assert (await ask(service, "/v1/goals", headers=headers))[0] == 403
        assert (await ask(service, "/v1/events/ada", "POST", headers=headers, json={"node": "0-0"}))[0] == 403
    assert service.metric("tomd_events_accepted_total") == 0
    assert (await ask(service, "/v1/goals", headers={"Origin": service.http}))[0] == 200


async def test_with_a_password_only_health_is_open(daemon, tmp_path):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "http.pem")
    service = daemon(http={"cert_file": str(tmp_path / "http.pem")}).start(ready=False, TOMD_HTTP_PASSWORD="sésame")
    eventually(lambda: '"online"' in service.log)
    service.http, tls = service.http.replace("http", "https"), aiohttp.TCPConnector(ssl=False, force_close=True)
    for path, given, status in [
        ("/readyz", "", 200),
        *((path, "", 401) for path in ("/", "/metrics", "/v1/goals", "/v1/stream", "/page/main.js")),
        ("/v1/goals", "Bearer sesame", 401),
        ("/v1/goals", "Basic !", 401),
        ("/v1/goals", "Bearer sésame", 200),
        ("/", "Basic YW55OnPDqXNhbWU=", 200),
    ]:
        assert (await ask(service, path, headers={"Authorization": given}, connector=tls))[0] == status, path
    for headers, scheme in (({}, "Basic"), ({"Tomd-Page": "1"}, "Bearer")):  # a browser prompts only for the first
        async with aiohttp.request("GET", f"{service.http}/v1/status", headers=headers, connector=tls) as refused:
            assert refused.headers["WWW-Authenticate"].startswith(scheme)
    await tls.close()
    assert "sésame" not in service.log


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_published_schemas_are_those_of_the_types(name):
    jsonschema.Draft202012Validator.check_schema(SCHEMAS[name])
    assert json.loads((ROOT / f"docs/schemas/{name}.json").read_text()) == SCHEMAS[name], "run `make schemas`"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"lat": 91}, SCHEMAS[name])
