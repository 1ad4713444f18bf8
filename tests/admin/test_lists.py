"""What every list does: filters in the URL, pages without a full count, and a CSV file."""

import csv
import io
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from governance.access.tokens import issue_token, revoke_token
from governance.admin import base, exports
from governance.datasets.drops import drop_object
from governance.models import AccessEvent, ApiToken, Dataset, ReadFlag, TenantWarehouse
from tests.admin.factories import MARKUP, client_of, furnish, lists, says, url

FORMULA = '=HYPERLINK("http://example.test","añ")'


def download(client, address, **filters):
    response = client.get(address, {"export": "csv", **filters})
    assert response.streaming, address
    body = response.getvalue()
    assert body.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(body.decode("utf-8-sig"), newline=""), strict=True))


def log_events(count):
    events = [
        AccessEvent(principal=f"p{n}", action="vend", outcome="granted") for n in range(count)
    ]
    AccessEvent.objects.bulk_create(events)


@pytest.mark.slow
def test_every_list_exports_its_rows_and_no_formula(estate):
    furnish(estate, FORMULA)
    drop_object(estate.create(FORMULA).id, purge=False, actor=estate.app)
    client, with_names = client_of(estate.viewer), set()
    digests = set(ApiToken.objects.values_list("digest", flat=True))
    for address, changelist in lists(client):
        rows = download(client, address)
        assert len(rows) == changelist.result_count, address
        cells = [cell for row in rows for pair in row.items() for cell in pair]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))], address
        assert not digests & set(cells)
        if any(cell.startswith(f"'{FORMULA}") for cell in cells):
            with_names.add(address)
    names = "datasets drops tenants ports findings decisions grants tokens keys audit exposure"
    names += " read-flags write-flags syncs transactions warehouses purged"
    assert with_names >= {url(name) for name in [*names.split(), "access-events"]}


def test_an_export_obeys_the_filters_and_refuses_a_bad_one(estate):
    client, flights = client_of(estate.viewer), estate.create("flights")
    estate.create("flights", workspace="west", actor=estate.west_app)
    assert "?tenant=east&amp;export=csv" in client.get(url("datasets"), {"tenant": "east"}).text
    [row] = download(client, url("datasets"), tenant="east", page="2")
    assert (row["id"], row["tenant"], row["tier"]) == (str(flights.id), "east", "")
    flights.refresh_from_db()
    assert row["created_at"] == f"{flights.created_at:%Y-%m-%d %H:%M:%S}"
    refused = client.get(url("datasets"), {"export": "csv", "kind": "sheet"})
    assert (refused.status_code, "sheet is not one of" in refused.text) == (400, True)


@pytest.mark.parametrize(("events", "cut"), [(5, False), (6, True)])
def test_an_export_that_is_cut_short_says_so(estate, monkeypatch, events, cut):
    monkeypatch.setattr(exports, "MAX_EXPORTED", 5)
    monkeypatch.setattr(exports, "BATCH", 2)
    log_events(events)
    rows = download(client_of(estate.viewer), url("access-events"))
    assert len({row["principal"] for row in rows[:5]}) == 5
    assert [row["at"][:22] for row in rows[5:]] == ["TRUNCATED after 5 rows"] * cut


def test_a_long_list_is_not_counted_to_its_end(estate, monkeypatch):
    monkeypatch.setattr(base, "MAX_PAGED", 100)
    client = client_of(estate.viewer)
    log_events(100)
    assert "1\N{EN DASH}50 of 100" in says(client.get(url("access-events")))
    log_events(1)
    with CaptureQueriesContext(connection) as made:
        last = says(client.get(url("access-events"), {"page": 10**30}))
    assert "51\N{EN DASH}100 of more than 100" in last
    assert "Narrow the filters to reach the rest" in last
    asked = [query["sql"] for query in made if '"access_events"' in query["sql"]]
    assert asked
    assert all("LIMIT" in statement for statement in asked)


def test_tokens_are_filtered_by_state(estate):
    for name in ("active", "expired", "revoked"):
        issue_token(estate.app, name, actor=estate.owner)
    ApiToken.objects.filter(name="expired").update(expires_at=timezone.now() - timedelta(1))
    revoke_token(ApiToken.objects.get(name="revoked"), actor=estate.owner)
    for state in ("active", "expired", "revoked"):
        rows = download(client_of(estate.viewer), url("tokens"), state=state)
        assert [(row["name"], row["state"]) for row in rows] == [(state, state)]


@pytest.mark.slow
def test_markup_in_a_filter_stays_text(estate):
    client = client_of(estate.viewer)
    for address in [*dict(lists(client)), url("search")]:
        asked = dict.fromkeys(["q", "kind", "tenant", "dataset", "since", "about"], f'">{MARKUP}')
        page = client.get(address, asked)
        assert (page.status_code, MARKUP in page.text) == (200, False), address


@pytest.mark.slow
def test_every_heading_that_is_a_link_sorts_both_ways(estate, furnished):
    drop_object(estate.create("gone").id, purge=False, actor=estate.app)
    client = client_of(estate.owner)
    for address, changelist in lists(client):
        assert changelist.result_count, address
        # The rows are the same however they are sorted, so one page of each order will do.
        numbers = [column.sort for column in changelist.table.columns if column.sort]
        for order in (".".join(numbers), ".".join(f"-{n}" for n in numbers), "99.x.-"):
            sorted_list = client.get(address, {"o": order}).context["cl"]
            assert sorted_list.result_count == changelist.result_count, (address, order)


def test_a_list_and_its_file_are_in_the_order_that_was_asked_for(estate):
    for name, count in {"b": 3, "a": None, "c": 1}.items():
        Dataset.objects.filter(id=estate.create(name).id).update(row_count=count)
    client = client_of(estate.viewer)

    def rows_column(**query):
        columns = client.get(url("datasets"), query).context["cl"].table.columns
        return next(column for column in columns if column.title == "Rows")

    ascending = rows_column().sort
    descending = rows_column(o=ascending).sort
    for order, names in {"": "abc", ascending: "acb", descending: "bca"}.items():
        listed = client.get(url("datasets"), {"o": order}).context["cl"].result_list
        assert "".join(each.name for each in listed) == names
        assert "".join(row["name"] for row in download(client, url("datasets"), o=order)) == names


def test_flags_syncs_and_warehouses_are_filtered_and_searched(estate, furnished):
    ReadFlag.objects.create(mode="shadow")
    furnished.dataset.syncs.exclude(status="failed").delete()
    furnished.transaction.syncs.create(
        dataset=furnished.dataset, status="succeeded", has_identity=True
    )
    TenantWarehouse.objects.update(dedicated_storage=False)
    TenantWarehouse.objects.filter(workspace=furnished.tenant).update(dedicated_storage=True)
    client = client_of(estate.viewer)
    for name, filters, column, values in [
        ("read-flags", {}, "mode", ["shadow", "off"]),
        ("read-flags", {"mode": "off"}, "mode", ["off"]),
        ("read-flags", {"tenant": "east", "q": "IMG"}, "mode", ["off"]),
        ("write-flags", {"q": "nothing"}, "mode", []),
        ("syncs", {}, "status", ["succeeded", "failed"]),
        ("syncs", {"identity": "0", "dataset": furnished.dataset.id}, "status", ["failed"]),
        ("syncs", {"tenant": "west"}, "status", []),
        ("warehouses", {"dedicated": "0"}, "tenant", ["east", "west"]),
        ("warehouses", {"q": "onerror"}, "tenant", [furnished.tenant.slug]),
    ]:
        assert [row[column] for row in download(client, url(name), **filters)] == values, filters
