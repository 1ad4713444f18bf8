"""Where Lakekeeper surprises: what it answers, and what Carbon makes of that.

These run on the real one and on the stand-in alike, which is what keeps the stand-in true.
"""

from dataclasses import replace
from uuid import uuid4

import orjson
import pytest
from django.utils import timezone

from storage.catalog import TableChange, metadata
from storage.catalog.upstream import connect, connection
from storage.errors import (
    AlreadyExists,
    BadRequest,
    CatalogUnavailable,
    CommitConflict,
    NotPermitted,
    ProtectedTable,
    Unsupported,
)
from storage.objects import open_store
from storage.rows.shape import current_schema
from tests.storage.catalog.examples import (
    COLUMNS,
    add_snapshot,
    column,
    definition,
    files,
    set_properties,
    set_ref,
    statistics,
    struct,
    update,
)
from tests.storage.catalog.test_moves import copy_of, touch
from tests.storage.catalog.upstream.client import SERVER, namespace_path
from tests.storage.catalog.upstream.real import lakekeeper  # noqa: F401

# ruff: noqa: F811

MANAGEMENT = "/management/v1"
INSTANTS = {"type": "list", "element-id": 9, "element": "timestamptz", "element-required": False}
POINT = struct(column(9, "x", "int", initial_default=0))


def said(answer):
    """Its status, and the type of its error. Plain text has none."""
    is_text = answer.headers.get("Content-Type", "").startswith("text/plain")
    return answer.status_code, None if is_text or answer.ok else answer.json()["error"]["type"]


def path_of(ref):
    return f"{namespace_path(ref)}/tables/{ref.name}"


def identifier(ref):
    return {"namespace": ref.namespace, "name": ref.name}


def rename(lakekeeper, source, target):
    request = {"source": identifier(source), "destination": identifier(target)}
    return said(lakekeeper.ask("POST", f"/catalog/v1/{source.warehouse_id}/tables/rename", request))


def commit_straight(lakekeeper, ref, *updates):
    request = {"identifier": identifier(ref), "requirements": [], "updates": updates}
    return said(lakekeeper.ask("POST", path_of(ref), request))


def set_straight(lakekeeper, ref, properties):
    return commit_straight(lakekeeper, ref, set_properties(properties))


def adding(*columns):
    return [
        update("upgrade-format-version", format_version=3),
        update("add-schema", schema=struct(*COLUMNS, *columns)),
        update("set-current-schema", schema_id=-1),
    ]


def last_column(lakekeeper, ref):
    return current_schema(lakekeeper.metadata(ref))["fields"][-1]


def observer(lakekeeper):
    return connect(lakekeeper.config(admin_login=None, user=""))


def test_an_inactive_warehouse_cannot_be_listed_and_its_tables_are_unknown(
    lakekeeper, admin, warehouse, second_warehouse, table
):
    for statuses in (["inactive"], ["active", "inactive"]):
        answer = lakekeeper.ask("GET", f"{MANAGEMENT}/warehouse", warehouseStatus=statuses)
        assert said(answer) == (400, None)
    admin.load_table(table.ref)

    lakekeeper.deactivate(warehouse.id)

    assert (admin.warehouses(), admin.warehouse(warehouse.id)) == ([second_warehouse], warehouse)
    for call in (lambda: admin.occupants(warehouse.id), lambda: admin.load_table(table.ref)):
        with pytest.raises(NotPermitted, match="inactive"):
            call()
    assert admin.purge_expired() == 0


def test_its_own_soft_deletes_are_found_in_the_bucket_and_restored(lakekeeper, admin, ref):
    listing = f"{MANAGEMENT}/warehouse/{ref.warehouse_id}/deleted-tabulars"
    assert said(lakekeeper.ask("GET", listing, pageToken="")) == (400, "InvalidPaginationToken")
    tables = [admin.create_table(replace(ref, name=name), definition()) for name in "abcd"]
    tables[0] = touch(admin, tables[0])
    open_store().delete_prefix(tables[3].location)
    for table in tables:
        lakekeeper.drop(table.ref)

    *found, lost = admin.dropped_tables(ref.warehouse_id)
    assert [(t.ref, t.location, t.metadata_location) for t in found] == [
        (t.ref, t.location, t.metadata_location) for t in tables[:3]
    ]
    assert not open_store().exists(lost.metadata_location)
    assert [each.dropped for each in admin.occupants(ref.warehouse_id)] == [True] * 4

    admin.undrop_table(tables[0].ref, tables[0].uuid)
    again = admin.register_table(ref, tables[1].metadata_location, tables[1].location)
    assert list(admin.tables(ref.warehouse_id)) == [tables[0], again]


def test_a_login_that_only_describes_sees_every_table_and_no_grant(lakekeeper, admin, table):
    key = table.ref.warehouse_id
    admin.revoke(key, "carbon")
    lakekeeper.assign("project", "describe")
    assignments = f"{MANAGEMENT}/permissions/warehouse/{key}/assignments"
    assert said(lakekeeper.ask("GET", assignments, login=SERVER)) == (401, "Unauthorized")
    actions = f"{MANAGEMENT}/warehouse/{key}/actions"
    assert lakekeeper.ask("GET", actions, login=SERVER, principalUser="oidc~x").status_code == 403

    assert list(observer(lakekeeper).tables(key)) == [table]
    assert observer(lakekeeper).grantees(key) is None
    assert "carbon" not in admin.grantees(key)


def test_carbons_own_grant_is_known_without_the_right_to_read_grants(
    lakekeeper, admin, second_warehouse
):
    for relation in ("create", "modify"):
        lakekeeper.assign("project", relation)
    assert observer(lakekeeper).grantees(second_warehouse.id) == {"carbon"}
    assert "carbon" in admin.grantees(second_warehouse.id)


def test_carbon_finds_out_its_own_user_id(lakekeeper, catalog, second_warehouse):
    connect(lakekeeper.config(user="")).grant(second_warehouse.id, "carbon")
    assert catalog.warehouses() == [second_warehouse]


def test_a_refusal_names_the_plane_the_route_and_the_servers_words(lakekeeper, admin, warehouse):
    route = f"POST {MANAGEMENT}/permissions/warehouse/{warehouse.id}/assignments"
    with pytest.raises(BadRequest, match=f"422 to {route}: Failed to deserialize") as refused:
        admin.grant(warehouse.id, "no-provider")
    assert refused.value.plane == "catalog"


def test_what_is_not_granted_is_not_found(lakekeeper, admin, catalog, warehouse, second_warehouse):
    def statuses():
        described = f"{MANAGEMENT}/warehouse/{second_warehouse.id}"
        return (
            lakekeeper.ask("GET", described, login=SERVER).status_code,
            lakekeeper.ask(
                "GET", "/catalog/v1/config", login=SERVER, warehouse="second"
            ).status_code,
        )

    assert (statuses(), catalog.warehouses()) == ((404, 404), [warehouse])
    admin.revoke(warehouse.id, "carbon")  # Its last grant in the project.
    assert (statuses(), catalog.warehouses()) == ((404, 403), [])
    with pytest.raises(CatalogUnavailable, match=f"403 to GET {MANAGEMENT}/warehouse"):
        observer(lakekeeper).warehouses()


def test_a_part_of_a_warehouse_is_never_taken_for_the_whole(lakekeeper, admin, warehouse, ref):
    table, hidden = (
        admin.create_table(replace(ref, name=n), definition()) for n in ("orders", "x")
    )
    admin.revoke(warehouse.id, "carbon")
    lakekeeper.assign(f"warehouse/{warehouse.id}/table/{table.uuid}", "describe")
    listed = lakekeeper.do("GET", f"{namespace_path(table.ref)}/tables", login=SERVER)
    assert [each["name"] for each in listed["identifiers"]] == ["orders"]

    partial = observer(lakekeeper)
    assert (partial.warehouses(), partial.load_table(table.ref)) == ([warehouse], table)
    for call in (lambda: partial.occupants(warehouse.id), lambda: partial.load_table(hidden.ref)):
        with pytest.raises(NotPermitted, match="only a part"):
            call()


def test_a_protected_table_is_neither_dropped_purged_nor_moved(
    lakekeeper, admin, table, second_warehouse
):
    now = touch(admin, table)
    lakekeeper.protect(table.ref, table.uuid)
    aside = replace(table.ref, name="aside")
    assert (
        rename(lakekeeper, table.ref, aside) == rename(lakekeeper, aside, table.ref) == (204, None)
    )
    assert lakekeeper.ask("DELETE", path_of(table.ref), purgeRequested="false").status_code == 409

    for call in (
        lambda: admin.drop_table(table.ref, purge=False),
        lambda: admin.drop_table(table.ref, purge=True),
        lambda: admin.release_table(now),
        lambda: admin.move_table(now, *copy_of(table, second_warehouse)),
        lambda: admin.register_table(table.ref, table.metadata_location, table.location),
    ):
        with pytest.raises(ProtectedTable, match=r"sales\.eu\.orders"):
            call()
    assert list(admin.tables(table.ref.warehouse_id)) == [now]
    assert files() >= {table.metadata_location, now.metadata_location}


def test_a_table_that_is_protected_after_its_drop_outlasts_the_expiry(lakekeeper, admin, table):
    admin.drop_table(table.ref, purge=False, until=timezone.now())
    lakekeeper.protect(table.ref, table.uuid)
    assert (admin.purge_expired(), files()) == (0, {table.metadata_location})

    lakekeeper.protect(table.ref, table.uuid, protected=False)
    assert admin.purge_expired() == 1
    assert files() == set()


@pytest.mark.parametrize("is_soft_deleted", [False, True])
def test_a_name_that_is_taken_is_no_missing_table(lakekeeper, admin, table, is_soft_deleted):
    admin.drop_table(table.ref, purge=False)
    admin.create_table(table.ref, definition())
    other = admin.create_table(replace(table.ref, name="other"), definition())
    if is_soft_deleted:
        lakekeeper.drop(table.ref)
    assert rename(lakekeeper, other.ref, table.ref) == (404, "NoSuchTableException")

    with pytest.raises(AlreadyExists):
        admin.undrop_table(table.ref, table.uuid)
    assert table.uuid in [each.uuid for each in admin.dropped_tables(table.ref.warehouse_id)]


def test_properties_that_it_cannot_take_are_refused_by_name(lakekeeper, admin, table):
    path = {"write.data.path": f"{table.location}/elsewhere"}
    for refused in (path, {"write.metadata.path": f"{table.location}/elsewhere"}):
        assert set_straight(lakekeeper, table.ref, refused) == (409, "FailedToSetProperties")
    assert set_straight(lakekeeper, table.ref, {"a": "\0"}) == (503, "CatalogBackendError")

    for properties, says in [(path, r"write\.data\.path"), ({"a": "\\\0"}, "NUL")]:
        with pytest.raises(Unsupported, match=says):
            admin.commit([TableChange(table.ref, [], [set_properties(properties)])])
    [after] = admin.commit([TableChange(table.ref, [], [set_properties({"a": r"\u0000"})])])
    assert after.metadata["properties"]["a"] == r"\u0000"


@pytest.mark.parametrize(
    ("kind", "default", "status", "stored"),
    [
        ("timestamp_ns", "2024-05-31T17:30:00", 200, None),
        ("timestamptz", "2024-05-31T17:30:00Z", 200, None),
        ("time", "17:30", 200, None),
        (INSTANTS, ["2024-05-31T17:30:00Z"], 200, None),
        (POINT, {}, 200, {"9": None}),
        ("binary", "00FF", 500, None),
        ("fixed[1]", "FF", 500, None),
    ],
)
def test_a_default_that_it_would_lose_is_refused(
    lakekeeper, admin, table, kind, default, status, stored
):
    new, other = column(3, "new", kind, initial_default=default), replace(table.ref, name="other")
    v3 = definition(schema=struct(*COLUMNS, new), properties={"format-version": "3"})
    place = open_store().location("prod/main/other")
    document = metadata.new_table(v3, uuid=uuid4(), location=place, now_ms=1)
    open_store().put(file := f"{place}/metadata/00000-x.metadata.json", orjson.dumps(document))
    for call in (
        lambda: admin.commit([TableChange(table.ref, [], adding(new))]),
        lambda: admin.create_table(other, v3),
        lambda: admin.register_table(other, file, place),
    ):
        with pytest.raises(Unsupported, match="lose the default of the column 'new'"):
            call()
    assert list(admin.tables(table.ref.warehouse_id)) == [table]

    assert commit_straight(lakekeeper, table.ref, *adding(new))[0] == status
    assert last_column(lakekeeper, table.ref).get("initial-default") == stored


def test_other_defaults_are_kept(lakekeeper, admin, table):
    kept = [
        ("time", "17:30:00.250"),
        ("timestamp", "0001-01-01T00:00:00"),
        (INSTANTS, ["2024-05-31T17:30:00+00:00", None]),
        (POINT, {"9": None}),
        ("decimal(9, 2)", "-14.20"),
    ]
    for number, (kind, default) in enumerate(kept, 10):
        new = column(number, "new", kind, initial_default=default)
        admin.commit([TableChange(table.ref, [], adding(new))])
        assert last_column(lakekeeper, table.ref)["initial-default"] == default


def test_a_type_that_it_lacks_is_named(lakekeeper, admin, table):
    for kind in ("unknown", "variant", "geometry", "geography"):
        updates = adding(column(3, "new", INSTANTS | {"element": kind}))
        assert commit_straight(lakekeeper, table.ref, *updates) == (422, None)
        with pytest.raises(Unsupported, match=rf"no type {kind}.*'new\.element'"):
            admin.commit([TableChange(table.ref, [], updates)])


def test_a_tag_that_it_would_lose_in_format_1_is_refused(lakekeeper, admin, ref):
    table = admin.create_table(ref, definition(properties={"format-version": "1"}))
    at, tag = table.metadata["last-updated-ms"], set_ref(1, "audit", "tag")
    added = add_snapshot(1, table.location, sequence_number=0, timestamp_ms=at)
    [table] = admin.commit([TableChange(ref, [], [added, set_ref(1)])])
    tagged = table.metadata | {"refs": {"audit": {"snapshot-id": 1, "type": "tag"}}}
    open_store().put(file := f"{table.location}/metadata/x.metadata.json", orjson.dumps(tagged))
    for call in (
        lambda: admin.commit([TableChange(ref, [], [tag])]),
        lambda: admin.commit([TableChange(ref, [], [set_ref(1, min_snapshots_to_keep=9)])]),
        lambda: admin.register_table(ref, file, table.location),
    ):
        with pytest.raises(Unsupported, match="Upgrade the table"):
            call()

    assert commit_straight(lakekeeper, ref, tag) == (200, None)
    assert "refs" not in lakekeeper.metadata(ref)
    upgrade = update("upgrade-format-version", format_version=2)
    admin.commit([TableChange(ref, [], [upgrade, tag])])
    assert admin.load_table(ref).metadata["refs"].keys() == {"main", "audit"}


def test_snapshots_over_a_minute_apart_are_refused_in_its_words(admin, table, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE", 0)
    at = table.metadata["last-updated-ms"]
    updates = [
        add_snapshot(1, table.location, timestamp_ms=at - 40_000),
        add_snapshot(2, table.location, timestamp_ms=at + 40_000),
        set_ref(2),
        set_ref(1, "audit", "tag"),
    ]
    with pytest.raises(CommitConflict, match="Invalid update timestamp"):
        admin.commit([TableChange(table.ref, [], updates)])


def test_a_removed_snapshots_statistics_stay_in_the_file_alone(admin, table):
    added = add_snapshot(1, table.location, timestamp_ms=table.metadata["last-updated-ms"])
    file = statistics(1, f"{table.location}/metadata/a.stats")
    measured = update("set-statistics", snapshot_id=1, statistics=file)
    for updates in ([added, measured], [update("remove-snapshots", snapshot_ids=[1])]):
        admin.commit([TableChange(table.ref, [], updates)])

    after = admin.load_table(table.ref)
    assert after.metadata["statistics"] == []
    assert "a.stats" in metadata.decode_file(open_store().get(after.metadata_location))


def test_it_deletes_old_metadata_files_even_with_gc_disabled(admin, table):
    settings = {"gc.enabled": "false", "write.metadata.previous-versions-max": "1"}
    for each in (settings, {"a": "1"}):
        admin.commit([TableChange(table.ref, [], [set_properties(each)])])
    assert table.metadata_location not in files()


def test_a_warehouse_is_deleted_with_its_empty_namespaces(lakekeeper, admin, warehouse, table):
    admin.stage_table(replace(table.ref, name="staged"), definition())
    admin.drop_table(replace(table.ref, name="staged"), purge=True)
    admin.drop_table(table.ref, purge=True)
    answer = lakekeeper.ask("DELETE", f"{MANAGEMENT}/warehouse/{warehouse.id}")
    assert said(answer) == (409, "WarehouseNotEmpty")

    admin.delete_warehouse(warehouse.id)

    assert admin.warehouses() == []


def test_a_warehouse_with_a_view_or_with_protection_stays(lakekeeper, admin, warehouse, table):
    admin.drop_table(table.ref, purge=True)
    lakekeeper.create_view(table.ref)
    with pytest.raises(BadRequest, match="NamespaceNotEmpty"):
        admin.delete_warehouse(warehouse.id)
    lakekeeper.manage("POST", f"warehouse/{warehouse.id}/protection", {"protected": True})
    with pytest.raises(BadRequest, match="protects the warehouse"):
        admin.delete_warehouse(warehouse.id)


def test_snapshots_come_in_order_and_each_load_is_the_same_text(lakekeeper, admin, table):
    ids, at = [5, 3, 8, 1, 9, 2, 7, 4], table.metadata["last-updated-ms"]
    updates = [
        add_snapshot(each, table.location, sequence_number=number, timestamp_ms=at)
        for number, each in enumerate(ids, 1)
    ]
    [after] = admin.commit([TableChange(table.ref, [], updates)])
    straight = [lakekeeper.do("GET", path_of(table.ref))["metadata"]["snapshots"] for _ in "ab"]
    assert any([each["snapshot-id"] for each in listed] != ids for listed in straight)

    assert [each["snapshot-id"] for each in after.metadata["snapshots"]] == ids
    assert admin.load_table(table.ref) == admin.load_table(table.ref) == after


def test_a_name_that_differs_only_in_case_is_taken(admin, table):
    with pytest.raises(AlreadyExists):
        admin.create_table(replace(table.ref, name="ORDERS"), definition())
    assert files() == {table.metadata_location}


def test_a_listing_is_whole_only_inside_warehouses_and_for_who_describes_the_project(
    lakekeeper, admin, warehouse, second_warehouse
):
    places = [open_store().location(f"prod/{key}") for key in ("main/a", "main2/a", "second/a")]
    assert list(map(admin.coverage([warehouse], []).covers, places)) == [True, False, False]

    coverage = observer(lakekeeper).coverage([warehouse], [])
    assert (coverage.key_prefixes, "describe on the project" in coverage.reason) == ((), True)
