"""Each tenant's share of long requests, and the rates of the console and of strangers."""

import os
import random
import subprocess
import time
from contextlib import ExitStack, suppress

import pytest
import time_machine
from django.test import Client
from django.utils import timezone

from carbon.limits import LONG_PAGES
from carbon.postgres import budget
from governance.access import pacing, shares
from governance.access.shares import Share
from governance.admin.urls import PAGES
from governance.models import Query
from governance.refusals import Busy, OverShare, TryLater
from tests.admin.factories import client_of
from tests.support.estate import refusal
from tests.support.threads import apart


@pytest.fixture
def fill(monkeypatch):
    """Takes every place that a tenant may, and returns how many. Nothing waits for one."""
    monkeypatch.setattr(shares, "WAIT_SECONDS", {})

    def fill(share, tenant):
        count = 0
        with suppress(TryLater):
            while count < 100:
                held.enter_context(shares.place(share, tenant))
                count += 1
        return count

    with ExitStack() as held:
        yield fill


@pytest.fixture
def clock():
    with time_machine.travel(timezone.now().replace(second=15), tick=False) as clock:
        yield clock


def test_each_tenant_gets_half_of_what_is_left(fill):
    assert [fill(Share.QUERY, tenant) for tenant in "abcde"] == [4, 2, 1, 1, 0]
    with pytest.raises(OverShare), shares.place(Share.QUERY, "a"):
        pass
    with pytest.raises(Busy), shares.place(Share.QUERY, "e"):
        pass


def test_a_refusal_leaves_no_line_behind_for_the_next_request(fill, monkeypatch):
    with ExitStack() as held:
        for __ in range(shares.MAX_BODIES // 2):
            held.enter_context(shares.place(Share.BODY, "a"))
        monkeypatch.setattr(shares, "WAIT_SECONDS", {Share.BODY: 0.01})
        with pytest.raises(OverShare) as refused, shares.place(Share.BODY, "a"):
            pass

    with shares.place(Share.BODY, "a", wait=False):
        assert refused.value.__traceback__  # It still holds the frames that waited.


def test_in_any_order_of_requests_no_room_overflows_and_one_tenant_never_shuts_out_another(
    settings,
):
    chance = random.Random(1)
    for size in range(2, 12):
        settings.DOWNLOADS_AT_ONCE, held = size, []
        for _ in range(200):
            tenant, place = chance.choice("aaaaaabc"), ExitStack()
            if held and chance.random() < 0.3:
                held.pop(chance.randrange(len(held)))[1].close()
            try:
                place.enter_context(shares.place(Share.DOWNLOAD, tenant, wait=False))
                held.append((tenant, place))
            except TryLater:
                holders = {holder for holder, _ in held}
                assert tenant in holders or len(holders) > 1
            assert len(held) <= size
        for _, place in held:
            place.close()


def test_a_request_that_waits_gets_the_place_that_is_given_back(settings):
    settings.SQL_AT_ONCE = 2

    def query():
        with shares.place(Share.QUERY, "a"):
            return "ran"

    with shares.place(Share.QUERY, "a"):
        waiting = apart(query)
        time.sleep(0.1)
        assert not waiting.done()
    assert waiting.result() == "ran"


def test_the_api_and_the_console_use_the_share_of_the_tenant_that_they_name(estate, fill):
    dataset, api, console = estate.create(), estate.api(), client_of(estate.owner)
    objects, schema = f"/objects/{dataset.id}", dataset.schema_id
    for share in (Share.QUERY, Share.WORK, Share.DOWNLOAD):
        fill(share, estate.east.id)

    refused = [
        *(api.get(f"{objects}/{read}") for read in ("rows", "aggregate", "stream")),
        api.post(f"{objects}/rows", {"rows": [{"id": 1}]}, key="again"),
        api.post("/objects", {"workspace": "east"}),
        api.post("/sql", {"workspace": "east", "sql": "SELECT 1"}),
        estate.api(estate.owner).post("/equivalences", {"workspace": "east"}),
        api.client.post("/api/v1/uploads", {"workspace": "east"}),
    ]
    assert {refusal(each) for each in refused} == {(429, "over-share")}
    pages = [
        console.post("/sql/", {"schema": schema}, headers={"HX-Request": "true"}),
        console.post("/datasets/upload/", {"schema": schema}),
        console.get(f"/datasets/{dataset.id}/rows/"),
    ]
    assert all(each.status_code == 429 and "This tenant" in each.text for each in pages)
    assert all(int(each["Retry-After"]) > 0 for each in refused + pages)

    assert [api.get(path).status_code for path in (objects, "/queries")] == [200, 200]
    assert console.get(f"/datasets/{dataset.id}/").status_code == 200
    # A stranger to the tenant learns nothing of it from its share.
    assert refusal(estate.api(estate.west_app).get(f"{objects}/rows")) == (404, "not-found")


def test_an_owner_sees_and_stops_a_busy_tenants_queries_in_the_console(estate, fill):
    query = Query.objects.create(
        principal=estate.app, workspace=estate.east, sql="SELECT 'secret'", deadline=timezone.now()
    )
    for tenant in "abcde":
        fill(Share.QUERY, tenant)
        fill(Share.WORK, tenant)
    console = client_of(estate.owner)

    listed = console.get("/sql/history/").text
    assert ("east-app" in listed, str(query.id) in listed, "secret" in listed) == (
        True,
        True,
        False,
    )
    assert str(query.id) not in client_of(estate.viewer).get("/sql/history/").text
    console.post("/sql/history/", {"query": query.id})
    assert Query.objects.get().cancel_requested


def test_an_exported_list_holds_a_place_until_it_has_been_sent(estate, fill):
    console = client_of(estate.owner)
    export = console.get("/audit/", {"export": "csv"})
    assert (export.streaming, shares.taken()) == (True, {Share.WORK})
    export.getvalue()
    assert fill(Share.WORK, estate.owner.id) == 6
    assert console.get("/audit/", {"export": "csv"}).status_code == 429


def test_a_tenant_is_paced_only_while_others_are_served_and_stays_away_longer_when_refused():
    pacer = pacing.Pacer()
    pacer.served("busy", cost_seconds=5)
    pacer.started("busy")
    assert pacer.pause("busy") == 0
    pacer.served("calm", cost_seconds=0)
    assert pacer.pause("calm") == 0 < pacer.pause("busy") <= 0.31
    assert 0.31 < pacer.pause("busy", is_running=True) <= 0.51

    waits = [pacer.retry_after("busy") for _ in range(200)]
    assert waits[0] == pacer.retry_after("calm") == 1
    assert 30 < max(waits) <= 60


def test_a_request_costs_more_while_it_must_share_its_core():
    def waited():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # This thread, and its child.
        with subprocess.Popen(["yes"], stdout=subprocess.DEVNULL) as rival:
            before, ends = pacing.thread_seconds(), time.thread_time() + 0.1
            while time.thread_time() < ends:
                pass
            rival.kill()
        return pacing.thread_seconds() - before - 0.1

    assert apart(waited).result() > 0.01


def test_concurrent_requests_pause_while_another_tenants_query_runs(monkeypatch):
    monkeypatch.setattr(shares, "pacer", pacer := pacing.Pacer())
    monkeypatch.setattr(pacing, "CPU_SHARE", 1e-6)
    monkeypatch.setitem(shares.WAIT_SECONDS, Share.WORK, 1.2)
    pacer.served("busy", cost_seconds=1)

    def write():
        with shares.place(Share.WORK, "busy"):
            return time.monotonic()

    with shares.place(Share.QUERY, "calm"), shares.place(Share.WORK, "busy"):
        asked = time.monotonic()
        assert apart(write).result() - asked >= 0.2  # As late as it may be, and not refused.


def test_each_long_route_of_the_console_exists():
    assert {name for _, name in LONG_PAGES} <= {page.name for page in PAGES}


def test_a_person_has_a_rate_in_the_console(estate, settings, clock):
    settings.CONSOLE_RATE_LIMIT, console = 2, client_of(estate.viewer)
    pages = [console.get("/tokens/") for _ in range(3)]

    assert [each.status_code for each in pages] == [200, 200, 429]
    assert (pages[2]["Retry-After"], "2 requests a minute" in pages[2].text) == ("45", True)
    assert client_of(estate.owner).get("/tokens/").status_code == 200
    assert estate.api(estate.viewer).get("/tokens").status_code == 200


def test_an_address_has_a_rate_that_spares_valid_tokens_and_probes(estate, settings, clock):
    settings.ANONYMOUS_RATE_LIMIT, settings.PROXIES = 3, 1
    paths = ["/login/", "/api/v1/objects", "/iceberg/v1/config", "/api/v1/docs", "/metrics"]

    def statuses(forwarded):
        client = Client(headers={"X-Forwarded-For": forwarded})
        return [client.get(path).status_code for path in paths]

    assert statuses("2001:db8::1") == [200, 401, 401, 429, 429]
    assert statuses("192.0.2.1, 2001:db8::2") == [429] * 5
    assert statuses("2001:db8:1::1")[:3] == [200, 401, 401]
    spent = {"X-Forwarded-For": "2001:db8::1"}
    assert estate.api().client.get("/api/v1/objects", headers=spent).status_code == 200
    assert Client().get("/healthz", headers=spent).status_code == 200
    assert client_of(estate.owner).get("/tokens/", headers=spent).status_code == 200


@pytest.mark.parametrize("cores", [1, 2, 64])
def test_there_is_a_web_process_for_each_core_that_the_connections_allow(cores, monkeypatch):
    monkeypatch.setattr(budget, "_cores", lambda: cores)
    assert (budget.default_web_processes(0), budget.default_web_processes(15)) == (cores, 1)
    for limit in range(12, 600):
        processes = budget.default_web_processes(limit)
        alone = budget.Budget.divide(limit, web_processes=1, threads=16)
        divided = budget.Budget.divide(limit, web_processes=processes, threads=16)
        assert divided.worker_processes == alone.worker_processes
        assert divided.web.for_long_requests < divided.web.main
    assert processes == cores
