"""Shapes and rows for the tests of this folder."""

import base64
import struct
from datetime import UTC

import pyarrow as pa
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from storage.rows.codec import from_records, to_records
from storage.rows.shape import Column, Shape


def seeded(examples):
    return settings(
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=examples,
        suppress_health_check=list(HealthCheck),
    )


def shape_of(*identity, **types):
    return Shape.parse([{"name": name, "type": kind} for name, kind in types.items()], identity)


def reader_of(records, shape):
    return from_records(records, shape).to_reader()


def records_of(reader):
    return to_records(reader.read_all())


def arrow_reader(**columns):
    return pa.table(columns).to_reader()


def list_of(element, required=False):
    return {"type": "list", "element": element, "element-required": required}


def map_of(key, value, required=False):
    return {"type": "map", "key": key, "value": value, "value-required": required}


def struct_of(*required, **types):
    fields = [{"name": n, "type": kind, "required": n in required} for n, kind in types.items()]
    return {"type": "struct", "fields": fields}


# Each value is in canonical form, so it must come back exactly as it is.
EVERY_TYPE = {
    "boolean": ("boolean", [True, False]),
    "int": ("int", [-(2**31), 2**31 - 1]),
    "long": ("long", [2**53 + 1, -(2**63), 2**63 - 1]),
    "float": ("float", [0.1, 3.4028235e38, 1e-45, "NaN", "-0.0"]),
    "double": ("double", [1e300, 5e-324, "NaN", "-Infinity", "-0.0", 0.0, 0.1 + 0.2]),
    "price": ("decimal(9,2)", ["9999999.99", "-0.01", "0.00"]),
    "tiny": ("decimal(38,37)", ["0." + "0" * 36 + "1", "-9." + "9" * 37]),
    "date": ("date", ["0001-01-01", "9999-12-31", "2024-02-29"]),
    "time": ("time", ["00:00:00", "23:59:59.999999"]),
    "timestamp": ("timestamp", ["0001-01-01T00:00:00", "9999-12-31T23:59:59.999999"]),
    "timestamptz": ("timestamptz", ["1969-12-31T23:59:59.000001+00:00"]),
    "string": ("string", ["", 'a"b\\c\n,', "Zürich ✈ 😀", "NaN"]),
    "uuid": ("uuid", ["f79c3e09-677c-4bbd-a479-3f349cb785e7"]),
    "binary": ("binary", ["", "AP8="]),
    "fixed": ("fixed[2]", ["AP8="]),
    "list": (list_of(struct_of(id="uuid")), [[], [None, {"id": None}]]),
    "struct": (struct_of("x", x="int", y=list_of("date", True)), [{"x": 1, "y": ["2024-01-01"]}]),
    "by_name": (map_of("string", "double"), [{}, {"aa": 1e300, "b": None}]),
    "by_number": (map_of("long", struct_of("x", x="string")), [[{"key": 1, "value": None}]]),
    'odd "name". ü': ("string", ["x"]),
}
EVERY_SHAPE = shape_of(**{name: kind for name, (kind, _) in EVERY_TYPE.items()})
EVERY_ROW = [
    {name: values[i] if i < len(values) else None for name, (_, values) in EVERY_TYPE.items()}
    for i in range(8)
]


def _base64(data):
    return base64.b64encode(data).decode()


def _decimals(precision, scale):
    units = st.integers(1 - 10**precision, 10**precision - 1)
    return units.map(lambda n: f"{n}e-{scale}") | units.map(
        lambda n: f"{'-' * (n < 0)}{abs(n) // 10**scale}.{abs(n) % 10**scale:0{scale}}"
    )


def _iso(moments):
    return moments.map(lambda moment: moment.isoformat())


PRIMITIVES = {
    "boolean": st.booleans(),
    "int": st.integers(-(2**31), 2**31 - 1),
    "long": st.integers(-(2**63), 2**63 - 1),
    "float": st.binary(min_size=4, max_size=4).map(lambda data: struct.unpack("<f", data)[0]),
    "double": st.floats(),
    "decimal(5,2)": _decimals(5, 2),
    "decimal(38,10)": _decimals(38, 10),
    "date": _iso(st.dates()),
    "time": _iso(st.times()),
    "timestamp": _iso(st.datetimes()),
    "timestamptz": _iso(st.datetimes(timezones=st.just(UTC))),
    "string": st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=5),
    "uuid": st.uuids().map(str),
    "binary": st.binary(max_size=4).map(_base64),
    "fixed[3]": st.binary(min_size=3, max_size=3).map(_base64),
}
types = st.recursive(
    st.sampled_from(list(PRIMITIVES)),
    lambda inner: (
        st.builds(list_of, inner, st.booleans())
        | st.builds(map_of, st.sampled_from(["string", "int", "uuid"]), inner, st.booleans())
        | st.builds(struct_of, st.sampled_from(["", "x"]), x=inner, y=inner)
    ),
    max_leaves=3,
)


def values(kind, required=False):
    if not required:
        return values(kind, required=True) | st.none()
    if isinstance(kind, str):
        return PRIMITIVES[kind]
    if kind["type"] == "struct":
        members = {f["name"]: values(f["type"], f["required"]) for f in kind["fields"]}
        return st.fixed_dictionaries(members)
    if kind["type"] == "list":
        return st.lists(values(kind["element"], kind["element-required"]), max_size=3)
    items = values(kind["value"], kind["value-required"])
    maps = st.dictionaries(PRIMITIVES[kind["key"]], items, max_size=3)
    if kind["key"] == "string":
        return maps
    return maps.map(lambda pairs: [{"key": k, "value": v} for k, v in pairs.items()])


@st.composite
def tables(draw):
    """A shape, and rows that fit it."""
    kinds = draw(st.lists(st.tuples(types, st.booleans()), min_size=1, max_size=3))
    shape = Shape(tuple(Column(f"c{i}", *kind) for i, kind in enumerate(kinds)))
    row = st.fixed_dictionaries({c.name: values(c.type, c.required) for c in shape.columns})
    return shape, draw(st.lists(row, min_size=1, max_size=5))
