import pytest

from storage.errors import BadRequest, CommitConflict
from tests.storage.catalog.examples import TABLE_UUID, Table, require, set_ref


@pytest.fixture(scope="module")
def table():
    table = Table().append(1)
    table.commit(set_ref(1, "v1", "tag"))
    return table


def test_requirements_that_hold_let_the_commit_through(table):
    holding = [
        require("table-uuid", uuid=str(TABLE_UUID).upper()),
        require("ref-snapshot-id", ref="main", snapshot_id=1),
        require("ref-snapshot-id", ref="new", snapshot_id=None),
        require("last-assigned-field-id", last_assigned_field_id=2),
        require("current-schema-id", current_schema_id=0),
        require("last-assigned-partition-id", last_assigned_partition_id=999),
        require("default-spec-id", default_spec_id=0),
        require("default-sort-order-id", default_sort_order_id=0),
    ]
    assert "new" in table.apply([set_ref(1, "new")], holding)["refs"]


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        (require("create"), "table already exists"),
        (require("table-uuid", uuid="x"), f"UUID does not match: expected {TABLE_UUID} != x"),
        (require("ref-snapshot-id", ref="v1", snapshot_id=None), "tag v1 was created concurrently"),
        (
            require("ref-snapshot-id", ref="main", snapshot_id=0),
            "branch main has changed: expected id 0 != 1",
        ),
        (
            require("ref-snapshot-id", ref="b", snapshot_id=5),
            "branch or tag b is missing, expected 5",
        ),
        (
            require("last-assigned-field-id", last_assigned_field_id=5),
            "last assigned field id changed: expected id 5 != 2",
        ),
        (
            require("current-schema-id", current_schema_id=5),
            "current schema changed: expected id 5 != 0",
        ),
        (
            require("last-assigned-partition-id", last_assigned_partition_id=5),
            "last assigned partition id changed: expected id 5 != 999",
        ),
        (
            require("default-spec-id", default_spec_id=5),
            "default partition spec changed: expected id 5 != 0",
        ),
        (
            require("default-sort-order-id", default_sort_order_id=5),
            "default sort order changed: expected id 5 != 0",
        ),
    ],
)
def test_a_failed_requirement_is_worded_as_java_words_it(table, requirement, message):
    with pytest.raises(CommitConflict) as conflict:
        table.apply([], [requirement])
    assert str(conflict.value) == f"Requirement failed: {message}"


def test_an_unknown_requirement_is_refused_even_behind_one_that_fails(table):
    with pytest.raises(BadRequest, match=r"requirements\[1\]\.type must be one of"):
        table.apply([], [require("create"), require("view-uuid", uuid="x")])
