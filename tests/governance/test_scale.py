"""What a page reads does not grow with the estate. `benchmarks/scale.py` times the same."""

from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from governance.admin import base, findings
from governance.admin.views import decision
from governance.census.findings import accept
from governance.decisions import plan
from governance.decisions.approval import approve
from governance.models import Census, Dataset, Finding, Installation, Port
from governance.planning import goals
from governance.refusals import GuardFailed
from governance.rollout import phases
from tests.admin.factories import client_of
from tests.support.estate import sql
from tests.support.legacy import census, legacy_native, mirror_of, proposal

FEW = 6
ROWS = [{"id": 1, "tail": "a"}]


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(phases, "MAX_READ_LIVE", FEW)
    monkeypatch.setattr(plan, "MAX_NAMED", FEW)
    monkeypatch.setattr(base, "PAGE_SIZE", FEW)
    monkeypatch.setattr(findings, "MAX_AT_ONCE", FEW)
    monkeypatch.setattr(goals, "MAX_FINDINGS", FEW)
    monkeypatch.setattr(decision, "MAX_CHANGES", FEW)


def grow(estate, natives):
    """Sealed, and declared postgres: each is a divergence, and exposed via any port."""
    sql(
        """WITH new AS (
            INSERT INTO datasets (project_id, name)
            SELECT id, 'old_' || gen_random_uuid() FROM projects, generate_series(1, %s)
            WHERE workspace_id = %s RETURNING id
        )
        INSERT INTO dataset_transactions (dataset_id, status, committed_at, metadata)
        SELECT id, 'committed', now(), '{"sink": "iceberg_native"}' FROM new""",
        natives,
        estate.east.id,
    )


def cost(get, address):
    """How many rows each query gave."""
    rows = []

    def watch(execute, statement, params, many, context):
        result = execute(statement, params, many, context)
        rows.append(context["cursor"].rowcount)
        return result

    with connection.execute_wrapper(watch):
        assert get(address).status_code == 200, address
    return rows


def guard_of(estate, phase, by="operator"):
    phases = estate.api(getattr(estate, by)).get("/phases").json()["phases"]
    [guard] = next(each["guards"] for each in phases if each["phase"] == phase)
    return guard


@pytest.mark.slow
def test_pages_make_as_many_queries_and_load_as_many_rows_in_a_larger_estate(estate):
    Port.objects.create(name="export")
    console, api = client_of(estate.owner).get, estate.api(estate.owner).get
    pages = ["/", "/exposure/", "/phases/retirement/", "/tenants/", "/datasets/?lives=native"]
    pages += [f"/phases/{phase}/guards/" for phase in ("P2", "P3", "P5")]
    pages += [f"/findings/?kind={kind}" for kind in ("", "exposed-pair", "substrate-divergence")]
    visits = [*((console, page) for page in pages), (api, "/phases"), (api, "/retirement")]

    def costs():
        grow(estate, 2 * FEW)
        Census.objects.update(finished_at=timezone.now() - timedelta(days=31))  # Off the chart.
        census()
        api("/ports")  # A token's first use is noted.
        return {address: cost(get, address) for get, address in visits}

    assert costs() == costs()


@pytest.mark.parametrize("phase", ["P2", "P3"])
def test_a_guard_is_shown_live_until_the_tables_are_many_and_then_dated(estate, phase):
    grow(estate, FEW)
    assert len(guard_of(estate, phase)["obstacles"]) == FEW
    assert "as_of" not in guard_of(estate, phase)
    assert guard_of(estate, phase, by="viewer")["detail"] == "No census has finished. Run one."

    grow(estate, 3)
    assert guard_of(estate, phase)["detail"] == "No census has finished. Run one."
    census()
    until = timezone.now() + timedelta(days=1)
    for finding in Finding.objects.filter(kind="substrate-divergence"):
        accept(finding, reason="Known.", until=until, actor=estate.owner)
    guard = guard_of(estate, phase)
    assert not guard["passed"]
    assert guard["detail"].startswith("9 substrate-divergence still open: old_")
    assert "; and over 1 more. That is from the census of " in guard["detail"]
    assert guard["as_of"]

    Census.objects.update(counts={"substrate-divergence": None})
    assert not guard_of(estate, phase)["passed"]
    assert guard_of(estate, phase)["detail"].startswith("Unknown")


def test_approval_does_not_take_the_word_of_the_census_that_a_page_shows(estate):
    Installation.objects.update(phase="P1")
    for number in range(FEW + 1):
        estate.create(f"plain_{number}", storage_backend="postgres")
    census()
    filed = proposal(estate, "set-phase", phase="P2")
    grow(estate, 1)

    assert guard_of(estate, "P2")["passed"]
    with pytest.raises(GuardFailed, match="1 substrate-divergence"):
        approve(filed, actor=estate.owner)


def test_the_database_picks_the_same_natives_as_the_model(estate):
    estate.create("born")
    legacy_native(estate, ROWS, [], name="sealed")
    mirror_of(estate, ROWS)
    once = legacy_native(estate, ROWS, [], name="once_sealed")
    once.transactions.create(status="committed", committed_at=timezone.now())
    aborted = estate.create("aborted", storage_backend="postgres")
    aborted.transactions.create(status="aborted", metadata={"sink": "iceberg_native"})

    datasets = Dataset.objects.with_seal().order_by("name")
    assert [each.name for each in datasets.natives()] == ["born", "once_sealed", "sealed"]
    assert [each.name for each in datasets if each.native] == ["born", "once_sealed", "sealed"]


def test_pages_that_show_a_part_say_so(estate):
    Port.objects.create(name="export")
    grow(estate, 9)
    console = client_of(estate.owner)
    assert "unknown" in console.get("/exposure/").text.partition("Exposed pairs")[2][:600].lower()
    census()

    exposure = console.get("/exposure/")
    assert "Counted by the latest census" in exposure.text
    assert exposure.context["pairs"]["exposed"] == 9
    assert "Fix those via export" in console.get("/findings/?kind=exposed-pair").text

    address = f"/decisions/{proposal(estate, 'set-phase', phase='P1').id}/"
    part, whole = (console.get(address + query).text for query in ("", "?changes=all"))
    assert "Show the rest of the plan: 4 more" in part
    assert "Show the rest" not in whole
    assert (part.count(">old_"), whole.count(">old_")) == (FEW - 1, 9)


def test_too_many_findings_are_not_accepted_at_once(estate):
    grow(estate, FEW + 1)
    census()
    console, address = client_of(estate.owner), "/findings/kinds/substrate-divergence/accept/"
    assert address not in console.get("/findings/?kind=substrate-divergence").text
    for response in (console.get(address), console.post(address)):
        assert response.status_code == 409
        assert f"Over {FEW} are open" in response.text


def test_a_grant_shows_nothing_of_another_tenant_even_in_its_own_schema(estate):
    own = estate.create()
    stray = estate.create("stray", workspace="west", actor=estate.west_app)
    Dataset.objects.filter(id=stray.id).update(schema=own.schema)
    estate.app.grants.update(scope="schema", scope_id=own.schema_id)
    assert [each["name"] for each in estate.api().get("/objects").json()["results"]] == ["flights"]
