import json
import os
import random
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pytest

from storage.errors import BadRequest, BadValue
from storage.rows import stored_rows
from storage.rows.arrays import build
from storage.rows.codec import from_records, to_json_lines, to_records
from storage.rows.json_values import json_values
from storage.rows.shape import Shape
from storage.rows.stored_rows import read_as, read_block, read_stored, stored_parser
from storage.rows.values import load_json
from tests.support.node import installed

REFUSED = object()


def shape_of(kind, **more):
    return Shape.from_json({"columns": [{"name": "value", "type": kind, **more}]})


def readings(lines, shape):
    batch, misfits = read_block("\n".join(lines).encode(), shape)
    values = iter(json_values(batch[0]))
    return [REFUSED if index in misfits else next(values) for index in range(len(lines))]


@pytest.mark.slow
def test_what_node_and_its_libraries_store_is_read_as_what_it_stood_for():
    written = subprocess.run(
        ["node", "write.mjs"],
        cwd=installed(Path(__file__).with_name("javascript")),
        env=os.environ | {"TZ": "Europe/Madrid"},
        capture_output=True,
        check=True,
    )
    by_type = defaultdict(list)
    for case in map(json.loads, written.stdout.splitlines()):
        means = case.get("means", REFUSED)
        means = int(means["digits"]) if isinstance(means, dict) else means
        means = float(means) if case["type"] == "double" and isinstance(means, int) else means
        by_type[json.dumps(case["type"])].append((case["row"], means))

    assert len(by_type) == 14
    for kind, cases in by_type.items():
        lines, shape = [line for line, _ in cases], shape_of(json.loads(kind))
        assert list(zip(lines, readings(lines, shape), strict=True)) == cases
        for line, means in cases[::7]:  # Alone, a row may take a quicker path.
            assert readings([line], shape) == [means], line


@pytest.mark.parametrize(
    ("kind", "text", "means"),
    [
        ("double", '"0"', 0.0),
        ("double", '"0.50"', 0.5),
        ("double", '"12345678901234567.89"', REFUSED),
        ("double", '"1e400"', REFUSED),
        ("double", '"1e-400"', REFUSED),
        ("float", '"0.1"', 0.1),
        ("float", '"16777217"', REFUSED),
        ("long", '"1.5"', REFUSED),
        ("long", '"0x10"', REFUSED),
        ("long", '"9223372036854775808"', REFUSED),
        ("decimal(9,2)", '"0.505"', REFUSED),
        ("string", "0.0000001", "0.0000001"),
        ("string", "123456789012345678901234567890", "123456789012345678901234567890"),
        ("date", '"2026-07-01T00:00:00.000Z"', "2026-07-01"),
        ("date", '"2026-07-01T00:00:00.001Z"', REFUSED),
        ("date", '"2026-07-01T00:00:00+02:00"', REFUSED),
        ("date", '"2026-02-30T00:00:00.000Z"', REFUSED),
        ("timestamp", '"2026-07-01T10:00:00+02:00"', REFUSED),
        ("timestamp", '"2026-07-01T10:00:00+02:00Z"', REFUSED),
        ("time", '"9:30"', "09:30:00"),
        ("uuid", f'"{"ab" * 16}"', "abababab-abab-abab-abab-abababababab"),
        ("binary", '{"type": "Buffer", "data": [256]}', REFUSED),
        ({"type": "struct", "fields": [{"name": "a", "type": "int"}]}, '{"a": "1"}', {"a": 1}),
        ({"type": "struct", "fields": [{"name": "a", "type": "int"}]}, '{"b": 1}', REFUSED),
        ({"type": "map", "key": "string", "value": "int"}, '{"a": "1"}', {"a": 1}),
    ],
)
def test_a_value_is_read_only_if_nothing_is_lost(kind, text, means):
    assert readings([f'{{"value": {text}}}'], shape_of(kind)) == [means]


@pytest.mark.parametrize(
    "kind", ["int", "double", "decimal(9,2)", "boolean", "date", "timestamp", "string"]
)
def test_the_quick_paths_agree_with_the_rule_on_damaged_text(kind):
    rng, shape = random.Random(kind), shape_of(kind)
    parse = stored_parser(shape.arrow[0])
    seeds = ["-12", "0.50", "1234567.12345678", "true", "2026-07-01T00:00:00.000Z", "2026-07-01"]
    for _ in range(400):
        text = rng.choice(seeds)
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(["", *"09.-+eZ: \n"]) + text[at + rng.randrange(2) :]
        is_number = re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", text) and rng.random() < 0.5
        spelled = text if is_number else json.dumps(text)
        try:
            means = json_values(build([parse(load_json(spelled))], shape.arrow[0].type))[0]
        except BadValue:
            means = REFUSED
        lines = [f'{{"value": {spelled}}}', '{"value": ""}']
        assert readings(lines, shape)[0] == means, spelled


def test_rows_in_their_own_form_are_not_read_value_by_value_for_an_extra_key(monkeypatch):
    monkeypatch.delattr(stored_rows, "_column")
    assert readings(['{"value": 1}', '{"value": 2, "more": {"a": []}}'], shape_of("int")) == [1, 2]


def test_the_first_misfit_is_named_and_input_stays_strict():
    shape = shape_of("int", required=True)
    for line, column in ((b'{"value": ""}', "value"), (b"[1]", None)):
        with pytest.raises(BadValue) as refused:
            read_stored([b'{"value": "1"}\n', line, b"\n7\n"], shape).read_all()
        assert (refused.value.row, refused.value.column) == (2, column)
    with pytest.raises(BadValue, match="whole number"):
        from_records([{"value": "1"}], shape)
    with pytest.raises(BadRequest, match="unknown type"):
        Shape.parse([{"name": "value", "type": "array"}])


def test_json_text_is_stored_as_json_and_read_from_a_table_in_one_spelling():
    texts = ['{"b": 1.50, "a": [1e2]}', "[NaN]", '["\\u0000"]', "[oops", None]
    batch = read_as(pa.record_batch({"value": texts}), shape := shape_of("object"))

    assert batch[0].to_pylist() == ['{"a":[100],"b":1.5}', *texts[1:]]
    records = [{"value": value} for value in ({"a": [100], "b": 1.5}, *texts[1:])]
    assert list(map(json.loads, to_json_lines(batch).splitlines())) == to_records(batch) == records
    assert from_records(records, shape).to_batches() == [batch]
    exact = read_as(pa.record_batch({"value": ["[0.12345678901234567890123]"]}), shape)
    assert to_json_lines(exact) == b'{"value":[0.12345678901234567890123]}\n'
    assert to_records(exact) == [{"value": "[0.12345678901234567890123]"}]
    assert shape.declaration()["columns"][0]["type"] == "object"
