from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.utils import timezone

from governance import tasks
from governance.admin.charts import MAX_POINTS
from governance.admin.remedies import REMEDIES
from governance.census.checks import CHECKS
from governance.census.key_reports import report_key
from governance.decisions import progress
from governance.decisions.approval import approve
from governance.models import Census, Decision, Finding, ReportedKey, Usage
from governance.templatetags.console import size
from storage.catalog import TableRef, open_catalog_as_admin
from storage.objects import open_store
from storage.tables.table import table_definition
from tests.admin.factories import HTMX, client_of, says, url
from tests.support.demo import take_census
from tests.support.estate import SHAPE
from tests.support.legacy import census

UNKNOWN = 'Stored</dt><dd><span class="unknown">'


def file_proposal(client, address):
    """As the form would be posted, with what the address prefills."""
    form = client.get(address).context["form"]
    values = {field.name: field.value() or "" for field in form} | {"reason": "Fix."}
    assert client.post(urlsplit(address).path, values).status_code == 302, address
    return Decision.objects.latest("proposed_at")


@pytest.mark.parametrize(
    ("count", "shown"),
    [
        (0, "0 B"),
        (1023, "1,023 B"),
        (1536, "1.5 KiB"),
        (-(2**27), "-128 MiB"),
        (2**60, "1,024 PiB"),
    ],
)
def test_sizes_are_in_binary_units(count, shown):
    assert size(count).replace("\xa0", " ") == shown


def test_storage_is_unknown_until_listed_and_then_follows_the_bucket(estate, store_outage):
    client, store, dataset = client_of(estate.viewer), open_store(), estate.create()
    estate.append(dataset, [{"id": 1, "tail": "EC-A"}])
    tab = url("dataset-section", dataset, "storage")
    assert "what it holds is unknown" in client.get(url("storage")).text
    assert "No census has measured this table" in client.get(tab).text

    first = take_census()
    listed = [each.size for each in store.list(dataset.binding.location)]
    usage = client.get(tab).context["line"].usage
    assert (usage.total_objects, usage.total_bytes) == (len(listed), sum(listed))
    [line] = client.get(url("storage"), {"level": "table", "tenant": "east"}).context["lines"]
    assert line.usage == usage
    assert "no earlier census" in client.get(url("census-changes", first)).text

    with store_outage():
        blind = census()
    page = client.get(url("storage"))
    assert ("could not list the bucket" in page.text, page.context["census"]) == (True, first)
    assert UNKNOWN in client.get(url("census-changes", blind)).text

    store.put(store.location("loose.bin"), bytes(2048))
    last = census()
    assert client.get(url("storage")).context["whole"].trend.line.count("M") == 2  # A gap.
    changes = client.get(url("census-changes", last), {"since": first.id})
    assert "+2 KiB" in says(changes)
    assert "loose.bin" in changes.text
    for since in ("nonsense", last.id):
        assert client.get(url("census-changes", first), {"since": since}).status_code == 400


def test_a_long_history_is_thinned_and_ends_at_the_latest_census(estate):
    latest = take_census()
    bucket = Usage.objects.get(level="bucket")
    for hours in range(1, 100):
        bucket.pk, bucket.total_bytes = None, hours
        bucket.census = Census.objects.create(
            state="complete",
            requester=estate.owner,
            finished_at=latest.finished_at - timedelta(hours=hours),
        )
        bucket.save()
    line = client_of(estate.viewer).get(url("storage")).context["whole"]
    assert line.trend.line.count("L") in (MAX_POINTS - 1, MAX_POINTS)
    assert (line.usage.census, line.trend.end) == (latest, "M128.0 28.0h0")


@pytest.mark.slow
def test_storage_findings_lead_to_proposals_one_by_one_and_all_together(estate, furnished):
    catalog, store, client = open_catalog_as_admin(), open_store(), client_of(estate.operator)
    old = catalog.create_warehouse("old", "test/old/")
    for name in "ab":
        ref = TableRef(furnished.dataset.binding.warehouse_id, ("legacy",), name)
        catalog.create_table(ref, table_definition(SHAPE, {}))
        store.put(store.location(name), b"loose")
    Finding.objects.update(state="open", accepted_until=None)
    take_census()
    assert REMEDIES.keys() <= CHECKS.keys()

    for kind, (remedy, count) in {
        "prefix-drift": ("repair-registry", 1),
        "unregistered-warehouse": ("retire-warehouse", 1),
        "unlinked-table": ("adopt-table", 2),
        "undeclared-retention": ("declare-policy", 2),
        "orphan-object": ("purge", 2),
    }.items():
        page = client.get(url("findings"), {"kind": kind})
        [offer], finding = page.context["offers"], page.context["cl"].result_list[0]
        addresses = [client.get(url("finding", finding)).context["remedy"], offer.url]
        if dict(parse_qsl(urlsplit(offer.url).query, True)).get("workspace") == "":
            addresses = [f"{each}&workspace=east".replace("workspace=&", "") for each in addresses]
        filed = [file_proposal(client, address) for address in addresses]
        assert [each.kind for each in filed] == [remedy, remedy]
        subjects = [{line["subject"] for line in each.preview["changes"]} for each in filed]
        assert [len(each) for each in subjects] == [1, count], kind
    assert Decision.objects.filter(params__warehouse=old.name).count() == 2


def test_a_kind_is_accepted_whole_and_only_as_it_was_shown(estate):
    def report(service):
        report_key(service, fingerprint=service, scope="bucket", works=False, actor=estate.owner)
        take_census()

    def accept(person, shown):
        until = f"{timezone.now() + timedelta(3):%Y-%m-%d}"
        terms = {"reason": "Known", "until": until, "shown": shown}
        client_of(person).post(url("accept-kind", "dead-key"), terms)
        return Finding.objects.filter(kind="dead-key", state="accepted").count()

    def digest():
        return client.get(url("accept-kind", "dead-key")).context["form"]["shown"].value()

    client = client_of(estate.owner)
    report("one")
    earlier = digest()
    report("two")
    assert ("dead-key", "medium", 2) in client.get(url("findings")).context["kinds"]
    assert accept(estate.owner, earlier) == accept(estate.operator, digest()) == 0
    assert accept(estate.owner, digest()) == 2

    client.post(url("withdraw-key", ReportedKey.objects.get(service="one")))
    assert [key.service for key in client.get(url("keys")).context["cl"].result_list] == ["two"]


def test_a_tenants_way_shows_the_next_step_and_watches_a_move(estate, furnished):
    client, address = client_of(estate.operator), url("dedication", furnished.tenant)
    steps = client.get(address).context["steps"]
    assert [step.state for step in steps] == ["next", "done", "done"]

    approve(file_proposal(client, steps[0].url), actor=estate.owner)
    move = file_proposal(client, steps[1].url)
    approve(move, actor=estate.owner)
    progress.report(move, 3, 9)
    assert "3 of 9 done" in client.get(f"{address}?watching", headers=HTMX).text
    tasks.carry_out_decision(str(move.id))
    assert client.get(f"{address}?watching", headers=HTMX)["HX-Refresh"] == "true"


def test_the_commands_that_a_page_offers_name_this_server(estate):
    for page in ("keys", "programmes"):
        assert " http://testserver" in client_of(estate.viewer).get(url(page)).text
