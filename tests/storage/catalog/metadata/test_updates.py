import pytest

from storage.errors import BadRequest, CommitConflict
from tests.storage.catalog.examples import (
    COLUMNS,
    NOW,
    ROOT,
    TABLE_UUID,
    Table,
    add_snapshot,
    column,
    partition,
    set_properties,
    set_ref,
    sort,
    statistics,
    struct,
    update,
)

WIDER = update("add-schema", schema=struct(*COLUMNS, column(3, "new"), schema_id=77))
USE_SCHEMA = update("set-current-schema", schema_id=-1)
USE_SPEC = update("set-default-spec", spec_id=-1)
USE_ORDER = update("set-default-sort-order", sort_order_id=-1)


def add_spec(*fields):
    return update("add-spec", spec={"spec-id": 77, "fields": list(fields)})


def add_order(*fields):
    return update("add-sort-order", sort_order={"order-id": 77, "fields": list(fields)})


def test_definitions_get_the_next_id_and_equal_ones_are_reused():
    table = Table()
    additions = [WIDER, add_spec(partition(3)), add_order(sort(3))]
    table.commit(WIDER, USE_SCHEMA, *additions, USE_SCHEMA, USE_SPEC, USE_ORDER)

    assert (table.read.schema().schema_id, table.read.spec().spec_id) == (1, 1)
    assert table["default-sort-order-id"] == 1
    assert (table["last-column-id"], table["last-partition-id"]) == (3, 1000)
    assert not table.commit(*additions, add_order())


def test_removing_definitions_never_frees_their_field_ids():
    table = Table()
    table.commit(WIDER, add_spec(partition(1)))
    table.commit(
        update("remove-schemas", schema_ids=[1, 9]), update("remove-partition-specs", spec_ids=[1])
    )
    assert (len(table["schemas"]), len(table["partition-specs"])) == (1, 1)
    assert (table["last-column-id"], table["last-partition-id"]) == (3, 1000)


def test_a_column_can_be_dropped_only_with_the_partition_that_reads_it():
    table = Table(version=1)
    table.commit(add_spec(partition(2)), USE_SPEC)
    drop = [update("add-schema", schema=struct(COLUMNS[0])), USE_SCHEMA]
    with pytest.raises(BadRequest, match="Cannot find source column for partition field"):
        table.commit(*drop)

    table.commit(*drop, add_spec(partition(2, "void")), USE_SPEC)

    assert table["schema"]["fields"] == [COLUMNS[0]]
    assert table["partition-spec"] == [partition(2, "void", field_id=1000)]


@pytest.mark.parametrize("transform", ["bucket[4]", "void"])
def test_a_new_column_cannot_take_the_name_of_a_partition_even_a_retired_one(transform):
    table = Table()
    table.commit(add_spec(partition(1, transform, "new")))
    with pytest.raises(BadRequest, match="name of another column: new"):
        table.commit(WIDER, USE_SCHEMA)


def test_an_upgrade_keeps_the_snapshots_and_starts_the_new_counters():
    table = Table(version=1)
    table.commit(add_snapshot(1, sequence_number=0), set_ref(1))
    table.commit(update("upgrade-format-version", format_version=3))
    assert (table["last-sequence-number"], table["next-row-id"], table.history()) == (0, 0, [1])
    assert "schema" not in table.document


def test_version_3_hands_out_each_row_id_once():
    table = Table(version=3)
    table.commit(add_snapshot(1, first_row_id=0, added_rows=10))
    assert table["next-row-id"] == 10
    with pytest.raises(CommitConflict, match="behind table next-row-id: 9 < 10"):
        table.commit(add_snapshot(2, first_row_id=9, added_rows=1))
    with pytest.raises(BadRequest, match="first-row-id is missing"):
        table.commit(add_snapshot(2))


def test_a_stale_sequence_number_asks_for_a_retry():
    with pytest.raises(CommitConflict, match="number 2 older than last sequence number 2"):
        Table().append(1, 2).commit(add_snapshot(3, sequence_number=2, parent_snapshot_id=1))


def test_the_last_sequence_number_never_falls():
    table = Table().append(5)
    table.commit(add_snapshot(1))
    assert table["last-sequence-number"] == 5


def test_only_main_is_current_and_a_rollback_is_logged_at_its_own_time():
    table = Table().append(1, 2)
    table.commit(add_snapshot(3), set_ref(3, "audit", min_snapshots_to_keep=2), set_ref(1))

    assert table["snapshot-log"][1:] == [
        {"timestamp-ms": NOW + 2, "snapshot-id": 2},
        {"timestamp-ms": NOW, "snapshot-id": 1},
    ]
    assert table.read.current_snapshot().snapshot_id == 1
    assert table.read.refs["audit"].min_snapshots_to_keep == 2

    table.commit(update("remove-snapshot-ref", ref_name="main"))
    assert table.read.current_snapshot() is None


def test_a_snapshot_that_no_reader_saw_is_not_logged():
    table = Table().append(1)
    table.commit(add_snapshot(2), set_ref(2), add_snapshot(3), set_ref(3))
    assert (table.history(), len(table["snapshots"])) == ([1, 3], 3)


def test_expiring_a_snapshot_takes_its_refs_its_statistics_and_the_log_before_it():
    table = Table().append(1, 2, 3)
    table.commit(
        set_ref(2, "v2", "tag"),
        *(update("set-statistics", statistics=statistics(n)) for n in (2, 3)),
        update("set-partition-statistics", partition_statistics=statistics(2)),
    )

    table.commit(update("remove-snapshots", snapshot_ids=[2, 99]))

    assert [snapshot.snapshot_id for snapshot in table.read.snapshots] == [1, 3]
    assert (table.history(), list(table["refs"])) == ([3], ["main"])
    assert (table["statistics"], table["partition-statistics"]) == ([statistics(3)], [])


@pytest.mark.parametrize("kind", ["statistics", "partition-statistics"])
def test_a_snapshot_has_one_statistics_file_of_each_kind(kind):
    table = Table().append(1)
    newer = statistics(1, f"{ROOT}/newer")
    table.commit(*(update(f"set-{kind}", **{kind: file}) for file in (statistics(1), newer)))
    assert table[kind] == [newer]
    table.commit(update(f"remove-{kind}", snapshot_id=1))
    assert table[kind] == []


def test_encryption_keys_are_added_once_and_removed():
    table = Table(version=3)
    key = {"key-id": "k", "encrypted-key-metadata": "YQ=="}
    table.commit(*[update("add-encryption-key", encryption_key=key)] * 2)
    assert table["encryption-keys"] == [key]
    table.commit(update("remove-encryption-key", key_id="k"))
    assert table["encryption-keys"] == []


def test_properties_steer_the_next_file_until_they_are_removed():
    table = Table()
    table.commit(set_properties({"write.metadata.path": f"{ROOT}/meta/"}))
    assert table.file == f"{ROOT}/meta/00001-{TABLE_UUID}.metadata.json"
    table.commit(update("remove-properties", removals=["write.metadata.path"]))
    assert table.file == f"{ROOT}/metadata/00002-{TABLE_UUID}.metadata.json"


def test_unknown_fields_survive():
    table = Table(document=Table().document | {"x-future": {"big": 2**63 - 1}})
    table.commit(
        add_snapshot(1, x_note=[1]), update("add-schema", schema=struct(column(1, "a", x_unit="m")))
    )
    table.append(2)
    assert table["x-future"] == {"big": 2**63 - 1}
    assert table["snapshots"][0]["x-note"] == [1]
    assert table["schemas"][1]["fields"][0]["x-unit"] == "m"


def test_removing_what_is_absent_or_setting_what_is_so_changes_nothing():
    assert (
        not Table()
        .append(1)
        .commit(
            update("assign-uuid", uuid=str(TABLE_UUID)),
            update("upgrade-format-version", format_version=2),
            update("set-location", location=f"{ROOT}/"),
            set_ref(1),
            update("remove-properties", removals=["x"]),
            update("remove-snapshots", snapshot_ids=[9]),
            update("remove-snapshot-ref", ref_name="x"),
            update("remove-statistics", snapshot_id=9),
            update("remove-encryption-key", key_id="x"),
        )
    )


@pytest.mark.parametrize("outside", [f"{ROOT}2/f", f"{ROOT}/../u/f", "s3://other/w/t/f", "/tmp/f"])
def test_every_location_must_lie_inside_the_table(outside):
    kinds = ("data", "metadata", "folder-storage", "object-storage")
    for naming in (
        update("set-location", location=outside),
        *(set_properties({f"write.{kind}.path": outside}) for kind in kinds),
        add_snapshot(1, manifest_list=outside),
        add_snapshot(1, manifests=[outside]),
        update("set-statistics", statistics=statistics(1, outside)),
        update("set-partition-statistics", partition_statistics=statistics(1, outside)),
    ):
        with pytest.raises(BadRequest, match="location"):
            Table().commit(naming)


@pytest.mark.parametrize(
    ("updates", "cause"),
    [
        ([update("add-view-version")], "action must be a table update"),
        ([update("assign-uuid", uuid="other")], "Cannot reassign the UUID"),
        ([update("upgrade-format-version", format_version=1)], "Cannot downgrade v2 table to v1"),
        ([update("upgrade-format-version", format_version=4)], "unsupported format version: v4"),
        ([update("add-schema", schema=struct(*COLUMNS)), USE_SCHEMA], "no schema has been added"),
        ([USE_SPEC], "no spec has been added"),
        ([update("set-default-sort-order", sort_order_id=5)], "unknown sort order: 5"),
        ([update("remove-schemas", schema_ids=[0])], "Cannot remove the current schema"),
        ([update("remove-partition-specs", spec_ids=[0])], "Cannot remove the default partition"),
        ([add_snapshot(1)], "Snapshot already exists for id: 1"),
        ([add_snapshot(2, manifest_list=ROOT)], "must name a file"),
        ([add_snapshot(2, snapshot_id=True)], "snapshot-id must be a 64-bit integer, not true"),
        ([add_snapshot(2, timestamp_ms=NOW + 90_000), set_ref(2)], "90 s in the future"),
        ([add_snapshot(2, timestamp_ms=NOW - 90_000), set_ref(2)], "90 s before the last entry"),
        ([set_ref(9)], "Cannot set main to unknown snapshot: 9"),
        ([set_ref(1, "main", "tag")], "it must be a branch"),
        ([set_ref(1, "v1", "tag", min_snapshots_to_keep=1)], "Tags do not support"),
        ([set_properties({"write.metadata.compression-codec": "zstd"})], "none or gzip"),
        ([set_properties({"write.metadata.previous-versions-max": "x"})], "integer value"),
        ([set_properties({"commit.retry.num-retries": "-1"})], "non negative"),
    ],
)
def test_an_impossible_update_is_refused_with_its_cause(updates, cause):
    with pytest.raises(BadRequest, match=cause):
        Table().append(1).commit(*updates)
