import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyiceberg.schema import Schema, assign_fresh_schema_ids

from storage.errors import BadRequest
from tests.storage.catalog.examples import Table, column, definition, partition, sort, struct

V3 = {"format-version": "3"}


def list_of(element_id, element):
    return {"type": "list", "element-id": element_id, "element": element, "element-required": True}


@st.composite
def schemas(draw):
    ids = iter(range(9000, 0, -7))

    def any_type(depth):
        kind = draw(
            st.sampled_from(["int", "decimal(9, 2)", "struct", "list", "map"][: 2 + depth * 3])
        )
        if kind == "struct":
            return fields(depth - 1)
        if kind == "list":
            return list_of(next(ids), any_type(depth - 1))
        if kind == "map":
            key = {"key-id": next(ids), "key": any_type(depth - 1)}
            value = {"value-id": next(ids), "value": any_type(depth - 1), "value-required": False}
            return {"type": "map", **key, **value}
        return kind

    def fields(depth):
        count = draw(st.integers(1, 3))
        return struct(*(column(next(ids), f"c{n}", any_type(depth)) for n in range(count)))

    return fields(3)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(schemas())
def test_fresh_ids_are_those_that_pyiceberg_assigns(schema):
    expected = assign_fresh_schema_ids(Schema.model_validate(schema))
    table = Table(definition(schema=schema))
    assert table.read.schema() == expected
    assert table["last-column-id"] == expected.highest_field_id


def test_identifiers_partitions_and_order_follow_their_columns_to_the_fresh_ids():
    place = column(30, "place", struct(column(5, "at", "timestamptz")))
    request = definition(
        schema=struct(place, column(1, "id", required=True), identifier_field_ids=[1], schema_id=9),
        partition_spec={"spec-id": 4, "fields": [partition(5, "day", field_id=1007)]},
        write_order={"order-id": 6, "fields": [sort(1)]},
    )
    table = Table(request)

    assert table.read.schema().identifier_field_ids == [2]
    assert table["partition-specs"] == [
        {"spec-id": 0, "fields": [partition(3, "day", field_id=1000)]}
    ]
    assert table["sort-orders"] == [{"order-id": 1, "fields": [sort(2)]}]
    assert (table["current-schema-id"], table["last-partition-id"]) == (0, 1000)
    assert place["id"] == 30


def test_a_plain_table_is_version_2_unpartitioned_and_unsorted():
    table = Table(definition(properties={"uuid": "mine", "owner": "ops"}))
    assert (table["format-version"], table["last-partition-id"]) == (2, 999)
    assert table["sort-orders"] == [{"order-id": 0, "fields": []}]
    assert table["properties"] == {"write.parquet.compression-codec": "zstd", "owner": "ops"}


@pytest.mark.parametrize(
    ("version", "fields"),
    [
        (1, {"schema", "partition-spec"}),
        (2, {"last-sequence-number"}),
        (3, {"last-sequence-number", "next-row-id"}),
    ],
)
def test_each_format_version_has_its_own_fields(version, fields):
    table = Table(version=version)
    assert table.read.format_version == version
    varying = {"schema", "partition-spec", "last-sequence-number", "next-row-id"}
    assert table.document.keys() & varying == fields


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("int", 7, 2**31),
        ("boolean", False, 0),
        ("decimal(9,2)", "1.50", "1.5"),
        ("date", "2026-01-31", "2026-02-31"),
        ("timestamp", "2026-01-31T10:00:00", "2026-01-31T10:00:00+00:00"),
        ("timestamptz", "2026-01-31T10:00:00+00:00", "2026-01-31T10:00:00+01:00"),
        ("uuid", "f79c3e09-677c-4bbd-a479-3f349cb785e7", 5),
        ("fixed[2]", "00ff", "00"),
    ],
)
def test_a_default_must_fit_its_column(kind, good, bad):
    def create(value):
        return Table(
            definition(schema=struct(column(1, "a", kind, initial_default=value)), properties=V3)
        )

    assert create(good)["schemas"][0]["fields"][0]["initial-default"] == good
    with pytest.raises(BadRequest, match="initial-default must be a default"):
        create(bad)


def of(*fields, **more):
    return definition(schema=struct(*fields, **more))


def nested(depth):
    return list_of(depth + 1, nested(depth - 1)) if depth else "int"


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"name": "t"}, r"request\.schema is missing"),
        (of(column(1, "a", "text")), r'fields\[0\]\.type must be an Iceberg type, not "text"'),
        (of(column(1, "a", "decimal(39,0)")), "precision 1 to 38"),
        (of(column(1, "a"), column(1, "b")), "share id 1"),
        (of(column(1, "a"), column(2, "a")), "multiple fields for name a"),
        (of(column(1, "a", "variant")), "not supported until v3"),
        (of(column(1, "a", initial_default=1)), "not supported until v3"),
        (of(column(1, "a", nested(60))), "nested more than 50"),
        (of(column(1, "a", nested(400))), "cannot be written as JSON"),
        (of(column(1, "a"), identifier_field_ids=[1]), "not a required field"),
        (of(column(1, "a"), identifier_field_ids=[2]), "does not exist"),
        (of(column(1, "a", "double", required=True), identifier_field_ids=[1]), "float or double"),
        (of(column(1, "a", list_of(2, "int"), required=True), identifier_field_ids=[2]), "nested"),
        (definition(properties={"format-version": "4"}), "Unsupported format version: v4"),
        (definition(properties={"format-version": "two"}), "must have integer value"),
        (definition(properties={"a": 1}), r"properties\.a must be a string"),
        (definition(partition_spec={"fields": [partition(9)]}), "Cannot find source column"),
        (
            definition(partition_spec={"fields": [partition(2, "day")]}),
            "Invalid source type string",
        ),
        (definition(partition_spec={"fields": [partition(1, "bucket[0]")]}), "transform must be"),
        (definition(partition_spec={"fields": [partition(1, name="city")]}), "another column"),
        (definition(partition_spec={"fields": [partition(1), partition(2)]}), "more than once"),
        (definition(write_order={"fields": [sort(9)]}), "Cannot find source column for sort"),
    ],
)
def test_a_bad_definition_is_refused_with_its_cause(asked, cause):
    with pytest.raises(BadRequest, match=cause):
        Table(asked)
