from datetime import timedelta
from functools import partial

import pytest
from django.apps import apps
from django.db import models, transaction
from django.utils import timezone

from governance.datasets.drops import drop_object
from governance.datasets.policies import set_policy
from governance.datasets.tenants import create_tenant
from governance.datasets.views import view_of
from governance.decisions import approval, proposals
from governance.maintenance.erasure import tenant
from governance.models import Binding, Dataset, Decision, TenantWarehouse, Workspace
from governance.refusals import Conflict
from storage.catalog import open_catalog_as_admin
from storage.objects import open_store
from tests.admin.factories import client_of, url
from tests.governance.decisions.scenarios import stray
from tests.governance.iceberg_rest.engine import Engine
from tests.storage.catalog.upstream.real import lakekeeper  # noqa: F401
from tests.support.cleanup import add_file, finish, loaded, put
from tests.support.estate import Crash, everything, source
from tests.support.legacy import census, decide, legacy_native, open_findings, proposal
from tests.support.threads import apart, wait_for_a_blocked_query
from tests.support.traces import traces

EAST, SECRET = {"workspace": "east"}, "zz-of-east"
ROWS = [{"id": 1, "tail": SECRET}]
# They name what has been deleted, as a record must.
RECORDS = {"governance_auditrecord", "governance_decision", "governance_notice", "access_events"}


@pytest.fixture
def at_once(estate, settings):
    settings.TENANT_DELETION_WAIT = timedelta(0)


def fill(estate):
    """Gives east one of everything, and west a table."""
    for name in ("native", "dropped", "purged"):
        estate.append(dataset := estate.create(name, description="Flights"), ROWS)
        if name != "native":
            drop_object(dataset.id, purge=name == "purged", actor=estate.app)
    estate.append(estate.create("plain", storage_backend="postgres"), ROWS)
    declared = legacy_native(estate, [], ROWS, name="declared")
    decide(estate, "declare-substrate", object=declared.id, resolution="keep-catalog")
    volume = estate.create("photos", kind="volume", shape=None)
    put(f"{volume.binding.location}/a.jpg", SECRET.encode())
    view_of(estate.create("v", kind="view", shape=None, view_definition=f"SELECT '{SECRET}'"))
    put(f"{Engine(estate).stage('staged')['metadata']['location']}/data/a", SECRET.encode())
    estate.api().post("/sql", EAST | {"sql": f"SELECT * FROM native WHERE tail = '{SECRET}'"})
    set_policy(estate.east, "p", dataset=declared, column="tail", mask="hash", actor=estate.owner)
    other = estate.create(workspace="west", actor=estate.west_app)
    estate.api(estate.west_app).post(f"/objects/{other.id}/rows", {"rows": [{"id": 1}]})
    return other


def ids_of(workspace):
    parts = (m._default_manager.filter(**{way: workspace.id}) for m, way in tenant.PARTS.items())
    return [str(each.id) for rows in parts for each in rows]


def files_of(dataset):
    return list(open_store().list(dataset.binding.location))


@pytest.mark.slow
@pytest.mark.parametrize(
    "storage",
    [
        "own",
        "shared",
        *(pytest.param(each, marks=pytest.mark.exhaustive) for each in ("moved", "upstream")),
    ],
)
def test_nothing_of_it_is_left_and_nothing_of_anothers_goes(request, carry_out, storage):
    if storage == "upstream":
        request.getfixturevalue("lakekeeper")
    estate, __ = map(request.getfixturevalue, ("estate", "at_once"))
    TenantWarehouse.objects.update(dedicated_storage=storage in ("own", "upstream"))
    other, registry = fill(estate), estate.east.registry
    if storage == "moved":
        carry_out(estate, "relocate-tenant", **EAST)
    stray("unlinked", registry.warehouse_id)
    put(f"{registry.key_prefix}orphan", SECRET.encode())
    census()
    ids, kept, names = (
        ids_of(estate.east),
        files_of(other),
        set(Dataset.objects.values_list("name")),
    )

    deleted = carry_out(estate, "delete-tenant", **EAST)

    listed = {each["subject"] for each in deleted.preview["changes"]}
    gone = {name for (name,) in names} - {other.name}
    assert listed >= gone | {"legacy.unlinked", registry.key_prefix, "east"}
    assert traces(SECRET) == set()
    assert traces(*ids) <= RECORDS
    assert list(Dataset.objects.all()) == [other]
    assert everything()["bucket"] == {each.key for each in kept}
    assert files_of(other) == kept
    assert registry.warehouse_id not in {each.id for each in open_catalog_as_admin().warehouses()}
    assert (open_findings(), census().state) == (set(), "complete")
    client = client_of(estate.owner)
    for page in ("/", *(url("decision", each) for each in Decision.objects.all())):
        assert client.get(page).status_code == 200
    for path in ("/access-events", "/audit", "/decisions", "/grants"):
        assert estate.api(estate.owner).get(path).status_code == 200
    create_tenant("east", "Another", actor=estate.owner)


def test_every_model_that_names_a_part_of_a_tenant_does_so_by_a_key():
    """Otherwise a deletion would miss its rows."""
    nouns = [model._meta.model_name for model in tenant.PARTS]
    bare = {
        f"{model.__name__}.{field.name}"
        for model in apps.get_app_config("governance").get_models()
        for field in model._meta.fields
        if isinstance(getattr(field, "base_field", field), models.UUIDField)
        and field.name.startswith(tuple(nouns))
    }
    # The first is swept with its unborn table. The others go with their workspace.
    assert bare == {"PendingTable.dataset_id", "Query.datasets", "Equivalence.datasets"}


def test_it_waits_and_can_be_cancelled_meanwhile(estate):
    estate.append(dataset := estate.create(), ROWS)
    soon, week = timezone.now() + timedelta(minutes=1), timezone.now() + timedelta(days=7)

    for at in (None, soon):
        waiting = approval.approve(
            proposal(estate, "delete-tenant", **EAST), at=at, actor=estate.owner
        )
        assert finish(waiting, "scheduled").scheduled_for >= week
        proposals.cancel(waiting, actor=estate.owner)

    assert estate.read(dataset) == ROWS


def test_a_second_is_not_scheduled_beside_the_first(estate):
    first, second = (proposal(estate, "delete-tenant", **EAST) for __ in range(2))
    approve = partial(approval.approve, actor=estate.owner)

    with transaction.atomic():
        approve(first)
        meanwhile = apart(approve, second)
        wait_for_a_blocked_query()

    with pytest.raises(Conflict, match=f"already approved .* {first.id}"):
        meanwhile.result()
    assert decide(estate, "delete-tenant", workspace="west").state == "scheduled"
    proposals.cancel(first, actor=estate.owner)
    assert approve(second).state == "scheduled"


@pytest.mark.parametrize("ends", ["applied", "stale"])
def test_after_the_wait_it_is_applied_unless_a_dataset_has_been_born(estate, ends):
    dataset, waiting = estate.create(), decide(estate, "delete-tenant", **EAST)
    estate.open(dataset).append(source(ROWS))
    if ends == "stale":
        estate.create("new")
    Decision.objects.filter(id=waiting.id).update(scheduled_for=timezone.now())
    finish(waiting, ends)
    assert Workspace.objects.filter(slug="east").exists() == (ends == "stale")


@pytest.mark.slow
@pytest.mark.parametrize("step", ["_delete_with_dependents", "_delete_warehouse", "Planes"])
def test_it_goes_on_after_a_crash(estate, at_once, monkeypatch, step):
    estate.append(estate.create(), ROWS)
    decision = decide(estate, "delete-tenant", **EAST)

    def crash(*args):
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(tenant, step, crash)
        with pytest.raises(Crash):
            approval.carry_out(decision.id)

    assert finish(decision).outcome == {"datasets": 1}
    assert (everything()["bucket"], open_findings()) == (set(), set())


@pytest.mark.slow
def test_its_guards_refuse_to_take_what_is_anothers(estate, refused):
    own, others = estate.east.registry, "It takes nothing of another's"
    estate.append(dataset := estate.create(), ROWS)
    borrower = estate.create("borrower", workspace="west", actor=estate.west_app)
    add_file(estate, borrower, open_store().location(files_of(dataset)[0].key))
    census()
    location = loaded(borrower).location
    assert refused(estate, "delete-tenant", **EAST) == {others: [f"the table at {location}"]}

    Binding.objects.filter(dataset=borrower).update(location=f"{dataset.binding.location}-2")
    TenantWarehouse.objects.filter(workspace=estate.west).update(warehouse_id=own.warehouse_id)
    assert {"dataset borrower", "the tenant west"} <= set(
        refused(estate, "delete-tenant", **EAST)[others]
    )
    assert refused(estate, "delete-tenant", workspace="west").keys() == {others, "No prefix drift"}
