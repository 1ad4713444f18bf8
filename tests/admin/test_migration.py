from urllib.parse import parse_qs, urlsplit

import pytest

from governance.admin.ports import port_lines
from governance.admin.shortcuts import propose_url
from governance.admin.views.proposals import GROUPS
from governance.decisions import approval
from governance.decisions.kind import KINDS
from governance.models import Canary, Decision, Finding, Installation, Port, ReadFlag, SyncLog
from tests.admin.factories import HTMX, client_of, says, url
from tests.support.estate import sql
from tests.support.legacy import decide, mirror_of

ROWS = [{"id": 1, "tail": "a"}]


@pytest.fixture
def native(estate, settings):
    """With a port `dark` in mode off and a port `lit` in mode iceberg."""
    settings.CANARY_SAMPLES = 3
    Port.objects.bulk_create([Port(name="dark"), Port(name="lit")])
    ReadFlag.objects.create(port="lit", mode="iceberg")
    dataset = estate.create()
    estate.append(dataset, ROWS)
    return dataset


def line(name):
    return next(each for each in port_lines() if each.port.name == name)


def as_shown(client, address):
    """What a browser would post from a prefilled proposal."""
    form = client.get(address).context["form"]
    return {field.name: field.value() for field in form if field.value() is not None}


def faults(port):
    return [port.mismatches, port.discrepancies, port.errors]


def file(client, address):
    filed = client.post(address, as_shown(client, address) | {"reason": "As offered"})
    assert filed.status_code == 302, filed.context["form"].errors
    return Decision.objects.latest("proposed_at")


@pytest.mark.slow
def test_following_each_ports_next_step_passes_every_guard(estate, native, queue):
    client = client_of(estate.operator)

    def replay(name):
        assert line(name).next.replay
        client.post(url("replay", line(name).port))
        assert "Replaying" in client.get(url("ports"), headers=HTMX).text
        queue.drain()

    assert (line("dark").next.offer, line("dark").others) == (None, [])
    assert faults(line("dark")) == [None, None, None]
    Installation.objects.update(phase="P2")
    replay("dark")
    assert faults(line("dark")) == [None, 0, 0]
    assert line("dark").next.offer.url == url("phases")
    Installation.objects.update(phase="P3")
    assert line("lit").next.why == "Ports in mode off go first: dark."

    for name in ("dark", "lit"):
        if name == "lit":
            replay(name)
        decision = file(client, line(name).next.offer.url)
        assert decision.params == {"port": name, "steps": [10, 50, 100]}
        assert line(name).next.offer.url == url("decision", decision)
        approval.approve(decision, actor=estate.owner)
        assert [each.label for each in line(name).others] == ["Stop the canary", "Return to flags"]
        for _ in range(3):
            replay(name)
        assert line(name).status.canary.state == "passed"
    assert client.get(url("exposure")).context["pairs"] == {"exposed": 0, "latent": 0, "right": 2}
    Installation.objects.update(phase="P4")
    assert line("lit").others == []


def test_the_matrix_leads_to_why_and_to_the_rows_as_a_port_gets_them(estate, native):
    client = client_of(estate.viewer)
    mirror = mirror_of(estate, ROWS, name="copied")
    page = client.get(url("exposure"))
    assert page.context["pairs"] == {"exposed": 1, "latent": 1, "right": 0}
    assert [dataset for dataset, _ in page.context["rows"]] == [native]
    assert f"{url('dataset-section', native, 'route')}?port=dark" in page.text
    mirrors = client.get(url("exposure"), {"lives": "mirror"}).context["rows"]
    assert [dataset for dataset, _ in mirrors] == [mirror]

    by_role = says(client.get(url("why", native), {"port": "dark"}))
    assert "The mode is off, by default." in by_role
    assert "you need TABLE_READ_DATA" in by_role
    assert client.get(url("why", native), {"port": "absent"}).status_code == 400

    grant = {"principal": "viewer", "on": native.id, "privileges": "TABLE_READ_DATA"}
    client_of(estate.owner).post(url("new-grant"), grant)
    dark, lit = (client.get(url("why", native), {"port": p}).context for p in ("dark", "lit"))
    assert (dark["refusal"].code, "first" in dark) == ("exposed", False)
    assert (lit["values"], lit["first"].warning) == ([[1, "a"]], None)


@pytest.mark.slow
def test_a_rollback_a_hold_and_a_failed_sync_are_plain_on_the_overview(estate, native, queue):
    client = client_of(estate.operator)
    Installation.objects.update(phase="P3")
    mirror = mirror_of(estate, ROWS, name="copied")
    assert 'class="notice bad" role="alert">' not in client.get("/").text

    decide(estate, "port-mode", port="dark", steps=[100])
    sql("""UPDATE dataset_rows SET data = data || '{"tail": "x"}'""")
    client.post(url("replay", line("dark").port))
    queue.drain()
    assert "The canary of dark failed at 100%, and was rolled back." in says(client.get("/"))
    evidence = client.get(url("port", line("dark").port)).context["faults"]
    assert {(seen.dataset, seen.outcome) for seen in evidence} == {(mirror, "mismatch")}

    Canary.objects.update(moves="authority", state="held", share=50)
    Port.objects.filter(name="dark").update(column_share=50)
    assert "The canary of dark failed, and is held at 50%." in says(client.get("/"))
    decide(estate, "return-to-flags", port="dark")
    assert "The canary of dark" not in says(client.get("/"))

    SyncLog.objects.filter(dataset=mirror).update(status="failed", error="Row 7 does not fit.")
    for address in ("/", url("dataset-section", mirror, "route")):
        assert "Row 7 does not fit." in client.get(address).text
    decide(estate, "recopy-mirror", object=mirror.id)
    queue.drain()
    assert "Row 7" not in client.get("/").text


@pytest.mark.slow
def test_a_selection_is_promoted_while_its_page_waits(estate, native, queue):
    client = client_of(estate.operator)
    mirrors = [mirror_of(estate, ROWS, name=name) for name in ("one", "two")]

    def offered():
        offers = client.get(url("dataset-section", mirrors[0], "route")).context["offers"]
        return {urlsplit(offer.url).path.split("/")[-2] for offer in offers}

    assert offered() == {"promote", "set-write-flag", "recopy-mirror", "pin"}
    selection = "&".join(f"objects={each.id}" for each in mirrors)
    decision = file(client, f"{url('propose', 'promote')}?{selection}")
    assert decision.title == "Promote 2 datasets to Iceberg"
    approval.approve(decision, actor=estate.owner)
    assert 'hx-trigger="every' in client.get(url("decision-live", decision)).text
    queue.drain()
    assert client.get(url("decision-live", decision))["HX-Refresh"] == "true"
    assert offered() == {"demote", "reclaim-rows", "pin"}
    one = file(client, propose_url("demote", object=mirrors[0].id))
    assert one.title == "Move one back to PostgreSQL"


def test_the_remedy_of_each_migration_finding_can_be_filed(demo):
    client = client_of(demo.principal("operator"))
    for kind, remedy in {
        "exposed-pair": "port-authority",
        "leftover-rows": "reclaim-rows",
        "stuck-sync": "close-sync",
    }.items():
        finding = Finding.objects.filter(kind=kind).first()
        assert file(client, client.get(url("finding", finding)).context["remedy"]).kind == remedy

    finding = Finding.objects.get(kind="missing-identity")
    address = client.get(url("finding", finding)).context["remedy"]
    columns = [column["name"] for column in demo.no_identity.shape["columns"]]
    field = client.get(address).context["form"]["params.columns"]
    assert [box.data["value"] for box in field] == columns
    client.post(address, as_shown(client, address) | {field.name: columns[:2], "reason": "A key"})
    assert Decision.objects.get(kind="repair-identity").params["columns"] == columns[:2]
    assert parse_qs(urlsplit(address).query) == {"object": [str(demo.no_identity.id)]}


def test_every_kind_is_listed_and_says_what_it_is_for(estate):
    page = client_of(estate.viewer).get(url("kinds"))
    listed = {kind: says for _, kinds in page.context["groups"] for kind, _, says in kinds}
    assert listed.keys() == KINDS.keys()
    assert [kind for kind, purpose in listed.items() if not purpose] == []
    headings = {kind: heading for heading, kinds in page.context["groups"] for kind, *_ in kinds}
    assert [
        headings[kind] for kind in ("set-phase", "port-mode", "pin", "promote", "purge", "set-role")
    ] == [heading for heading, _ in GROUPS]


def test_the_retirement_shows_its_sql_only_once_nothing_would_be_lost(estate, native):
    client = client_of(estate.viewer)
    assert "TRUNCATE" not in client.get(url("retirement")).text
    Installation.objects.update(phase="P5")
    assert "TRUNCATE" in client.get(url("retirement")).text
