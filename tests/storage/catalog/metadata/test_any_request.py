"""Whatever is sent, the answer is a sound document or a refusal."""

import copy
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storage.catalog import metadata
from storage.catalog.metadata.updates import ACTIONS
from storage.errors import BadRequest, CommitConflict
from tests.storage.catalog import examples
from tests.storage.catalog.examples import (
    COLUMNS,
    NOW,
    ROOT,
    TABLE_UUID,
    Table,
    add_snapshot,
    column,
    partition,
    require,
    set_ref,
    sort,
    statistics,
    struct,
    update,
)

ODD_VALUES = [None, True, -1, 0, 1.5, 2**63, 2**70, "", "x", "\ud800", [], [[]], {}, {"a": {}}, b""]

TAGS = {"type": "list", "element-id": 6, "element": "string", "element-required": False}
MAP = {
    "type": "map",
    "key-id": 4,
    "key": "int",
    "value-id": 5,
    "value": TAGS,
    "value-required": True,
}
SCHEMA = struct(
    *COLUMNS,
    column(3, "map", MAP, doc="d"),
    column(7, "price", "decimal(9,2)", write_default="1.00"),
    identifier_field_ids=[1],
)
SPEC, ORDER = {"fields": [partition(1, field_id=1000)]}, {"fields": [sort(2)]}
KEY = {"key-id": "k", "encrypted-key-metadata": "YQ==", "encrypted-by-id": "j", "properties": {}}
EVERY_UPDATE = [
    update("assign-uuid", uuid=str(TABLE_UUID)),
    update("upgrade-format-version", format_version=3),
    update("add-schema", schema=SCHEMA),
    update("set-current-schema", schema_id=-1),
    update("add-spec", spec=SPEC),
    update("set-default-spec", spec_id=-1),
    update("add-sort-order", sort_order=ORDER),
    update("set-default-sort-order", sort_order_id=-1),
    add_snapshot(2, parent_snapshot_id=1, first_row_id=0, added_rows=1, schema_id=1, key_id="k"),
    set_ref(2, max_ref_age_ms=5),
    update("set-statistics", statistics=statistics(2)),
    update("set-partition-statistics", partition_statistics=statistics(2)),
    update("set-location", location=f"{ROOT}/v2"),
    update("set-properties", updates={"write.metadata.previous-versions-max": "1"}),
    update("add-encryption-key", encryption_key=KEY),
    update("remove-encryption-key", key_id="j"),
    update("remove-properties", removals=["a"]),
    update("remove-statistics", snapshot_id=1),
    update("remove-partition-statistics", snapshot_id=1),
    update("remove-snapshot-ref", ref_name="old"),
    update("remove-snapshots", snapshot_ids=[1]),
    update("remove-schemas", schema_ids=[0]),
    update("remove-partition-specs", spec_ids=[0]),
]
REQUIREMENTS = [
    require("table-uuid", uuid=str(TABLE_UUID)),
    require("ref-snapshot-id", ref="main", snapshot_id=1),
    require("default-spec-id", default_spec_id=0),
]


def damaged(value):
    """Every copy of `value` with one part missing or replaced by an odd value."""
    yield from ODD_VALUES
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            without = copy.copy(value)
            del without[key]
            yield without
            for part in damaged(value[key]):
                changed = copy.copy(value)
                changed[key] = part
                yield changed


def refusals(attempt, request):
    """Counts them. What is accepted must take a further commit, and any other error escapes."""
    count = 0
    for variant in damaged(request):
        try:
            document = attempt(variant)
        except (BadRequest, CommitConflict) as error:
            assert str(error).encode()  # noqa: PT017
            count += 1
        else:
            if document is not None:
                Table(document=document).commit(examples.set_properties({"next": "commit"}))
    return count


def test_one_commit_can_hold_every_update():
    assert {each["action"] for each in EVERY_UPDATE} == ACTIONS.keys()
    table = Table().append(1)
    table.commit(*EVERY_UPDATE)
    assert (table.history(), table.read.schema().highest_field_id) == ([2], 7)


def test_a_damaged_commit_is_refused_or_harmless():
    table = Table().append(1)
    assert refusals(table.apply, EVERY_UPDATE) > 1500
    assert refusals(lambda requirements: table.apply([], requirements), REQUIREMENTS) > 100


@pytest.mark.parametrize("version", "123")
def test_a_damaged_definition_is_refused_or_harmless(version):
    request = examples.definition(
        schema=SCHEMA,
        partition_spec=SPEC,
        write_order=ORDER,
        properties={"format-version": version},
    )

    def create(variant):
        return metadata.new_table(variant, uuid=TABLE_UUID, location=ROOT, now_ms=NOW)

    assert refusals(create, request) > 500


ids, names = st.integers(1, 4), st.sampled_from(["main", "main", "audit"])
snapshot_updates = st.one_of(
    ids.map(lambda n: [add_snapshot(n), set_ref(n)]),
    ids.map(lambda n: [add_snapshot(n)]),
    st.builds(lambda n, name: [set_ref(n, name)], ids, names),
    ids.map(lambda n: [update("remove-snapshots", snapshot_ids=[n])]),
    names.map(lambda name: [update("remove-snapshot-ref", ref_name=name)]),
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.lists(snapshot_updates, min_size=1, max_size=3), max_size=8))
def test_refs_and_the_log_always_agree_with_the_snapshots(commits):
    table = Table()
    for groups in commits:
        with suppress(BadRequest):
            table.commit(*(each for group in groups for each in group))
        known = {snapshot["snapshot-id"] for snapshot in table["snapshots"]}
        assert {ref["snapshot-id"] for ref in table["refs"].values()} <= known
        assert set(table.history()) <= known
        if "main" in table["refs"]:
            assert table.history()[-1:] == [table["current-snapshot-id"]]
        else:
            assert table["current-snapshot-id"] == -1
