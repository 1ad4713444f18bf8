from functools import reduce

import pytest
from pyiceberg.schema import Schema

from storage.errors import BadRequest
from storage.rows.shape import Column, Shape
from tests.storage.rows.examples import EVERY_SHAPE, list_of, shape_of, struct_of


def column(kind="long", name="a", **more):
    return {"name": name, "type": kind, **more}


@pytest.mark.parametrize(
    ("columns", "identity", "cause"),
    [
        ([], [], "at least one column"),
        ("a", [], "at least one column"),
        (["a"], [], "an object with a name"),
        ([column("varchar")], [], "unknown type 'varchar'.*timestamptz"),
        ([column({"type": ["list"]})], [], "unknown type"),
        ([{"name": "a"}], [], "has no type"),
        ([column("decimal(39,0)")], [], "precision"),
        ([column("decimal(2,3)")], [], "scale"),
        ([column("fixed[0]")], [], "fixed holds"),
        ([column(name="Id"), column(name="id")], [], "Duplicate"),
        ([column(struct_of(x="int", X="int"))], [], "Duplicate"),
        ([column(struct_of(x="int")), column(name="a.x")], [], "two columns"),
        ([column(name=" ")], [], "not empty"),
        ([column(name="a\0")], [], "NUL"),
        ([column(nullable=False)], [], "unknown key 'nullable'"),
        ([column(required="yes")], [], "true or false"),
        ([column(name=f"c{i}") for i in range(1001)], [], "at most 1,000"),
        ([column(reduce(lambda kind, _: list_of(kind), range(9), "int"))], [], "levels deep"),
        ([column()], ["b"], "not a column"),
        ([column()], "a", "list of column names"),
        ([column()], ["a", "a"], "twice"),
        ([column("double")], ["a"], "floating"),
        ([column(list_of("int"))], ["a"], "nested"),
    ],
)
def test_a_bad_declaration_is_refused_with_its_cause(columns, identity, cause):
    with pytest.raises(BadRequest, match=cause):
        Shape.parse(columns, identity)


def test_identity_columns_become_required():
    assert shape_of("id", id="long").columns == (Column("id", "long", required=True),)


def test_spelling_and_field_ids_do_not_make_shapes_differ():
    spelled = shape_of(a={"type": "list", "element-id": 7, "element": "decimal( 9, 2 )"})
    assert {spelled} == {shape_of(a=list_of("decimal(9,2)"))}


@pytest.mark.parametrize("shape", [EVERY_SHAPE, shape_of("b", "a", a="int", b="uuid")])
def test_a_shape_survives_both_of_its_json_forms(shape):
    schema = Schema.model_validate(shape.iceberg_json())
    assert Shape.from_json(shape.to_json()) == shape
    assert Shape.from_metadata({"schema": schema.model_dump(mode="json")}) == shape


def test_selecting_keeps_the_identity_only_whole():
    shape = shape_of("a", "b", a="int", b="int", c="int")
    assert shape.select(["b", "a"]).identity == ("a", "b")
    assert shape.select(["c", "a"]).names == ("c", "a")
    assert shape.select(["c", "a"]).identity == ()
    with pytest.raises(BadRequest, match="no column 'd'"):
        shape.select(["d"])
