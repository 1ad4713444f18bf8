"""The limits that docs/reference/limits.md states, on both APIs."""

from contextlib import suppress

import pytest
import redis
import time_machine
from django.utils import timezone

from governance.access.json_bodies import MAX_JSON_BYTES, MAX_JSON_DEPTH, read_json
from governance.access.rate_limits import Meter
from governance.refusals import Invalid, RateLimited
from storage.catalog.metadata.schemas import MAX_DEPTH
from tests.admin.factories import client_of
from tests.governance.iceberg_rest.engine import Engine, error, ok
from tests.support.estate import refusal
from tests.support.servers import stopped, valkey


@pytest.fixture
def clock():
    with time_machine.travel(timezone.now().replace(second=15), tick=False) as clock:
        yield clock


def nested(depth):
    return b'{"a":' * (depth - 1) + b"[]" + b"}" * (depth - 1)


def admitted(meters, principal, tries):
    count = 0
    for n in range(tries):
        with suppress(RateLimited):
            meters[n % len(meters)].count(principal)
            count += 1
    return count


def test_depth_is_counted_exactly_and_neither_width_nor_text_is_depth():
    assert read_json(b"[" + nested(MAX_JSON_DEPTH - 1) + b",[]]")
    assert read_json(b'["' + b"[" * 1000 + b'"' + b",{}" * 1000 + b"]")
    with pytest.raises(Invalid, match="nests at most"):
        read_json(nested(MAX_JSON_DEPTH + 1))


def test_both_apis_refuse_a_body_that_is_too_deep_or_too_large(estate):
    api, engine = estate.api(), Engine(estate)
    for body in (nested(MAX_JSON_DEPTH + 1), nested(100_000)):
        rest, iceberg = api.post("/objects", body), engine.send("POST", "namespaces", body)
        assert (refusal(rest), error(iceberg)) == ((400, "invalid"), (400, "BadRequest"))
        assert all("nests at most 200 deep" in response.text for response in (rest, iceberg))
    body = b" " * (MAX_JSON_BYTES + 1)
    assert refusal(api.post("/objects", body)) == (413, "too-large")
    assert error(engine.send("POST", "namespaces", body)) == (413, "TooLarge")
    assert refusal(api.get("/objects", page_size=1001)) == (400, "invalid")


def test_the_deepest_schema_fits_within_the_deepest_body(estate):
    kind = "long"
    for n in range(MAX_DEPTH, 0, -1):
        kind = {
            "type": "struct",
            "fields": [{"id": n, "name": "a", "type": kind, "required": True}],
        }
    ok(Engine(estate).create(schema=kind))


def test_one_rate_covers_both_apis_for_one_principal_until_the_next_minute(estate, settings, clock):
    api, engine = estate.api(), Engine(estate)
    settings.RATE_LIMIT = 4
    ok(engine.create())
    ok(engine.load())
    ok(engine.send("HEAD", "namespaces/default/tables/flights"))
    assert api.get("/objects").status_code == 200

    refused = [api.get("/objects"), engine.load(), engine.create("crews")]
    assert refusal(refused[0]) == (429, "rate-limited")
    assert error(refused[1]) == error(refused[2]) == (429, "RateLimited")
    assert {response["Retry-After"] for response in refused} == {"45"}
    assert estate.api(estate.west_app).get("/objects").status_code == 200
    clock.shift(45)
    assert engine.names() == ["flights"]


def test_processes_share_the_rate_and_seldom_ask_the_broker(estate, settings, clock):
    settings.RATE_LIMIT, processes = 2000, [Meter(), Meter(), Meter()]
    with redis.Redis.from_url(valkey.url()) as broker:
        broker.config_resetstat()
        assert 2000 <= admitted(processes, estate.app, 9000) <= 2000 + 3 * 20
        assert broker.info("commandstats")["cmdstat_incrby"]["calls"] <= 103


def test_without_the_broker_nobody_within_the_rate_is_refused(estate, settings, clock):
    settings.RATE_LIMIT, processes = 100, [Meter(), Meter()]
    with stopped(valkey):
        assert admitted(processes, estate.app, 500) == 200
    clock.shift(60)
    assert admitted(processes, estate.app, 500) == 100


def test_zero_is_no_limit(estate, settings):
    settings.RATE_LIMIT = 0
    assert admitted([Meter()], estate.app, 10) == 10


def test_the_console_refuses_by_length_and_takes_a_large_file_only_after_login(estate):
    def status(person, megabytes):
        length = str(megabytes << 20)
        return client_of(person).generic("POST", "/ports/", CONTENT_LENGTH=length).status_code

    assert [status(None, 2), status(None, 3)] == [302, 413]
    assert [status(estate.viewer, 1000), status(estate.viewer, 1003)] == [200, 413]
