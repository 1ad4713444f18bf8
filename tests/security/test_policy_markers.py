"""No route or page shows a bound principal a masked value or a hidden row.

The requests are those of `matrix/expectations.py`, which has one for every route. Each that names a
table is also aimed at every kind of table that holds the markers.
"""

import base64
import io
import json
import re
from dataclasses import replace
from itertools import product

import pyarrow.parquet as pq
import pytest
from django.db.transaction import atomic

from governance.access.grants import grant
from governance.admin.views.dataset import SECTIONS
from governance.datasets.commits import table_of
from governance.datasets.policies import set_policy
from governance.datasets.tags import set_tags
from governance.decisions.kind import parse
from governance.decisions.proposals import propose
from governance.models import Dataset, Privilege
from storage.rows.exports import FORMATS
from tests.admin.factories import IN_ICEBERG, IN_POSTGRES
from tests.security.matrix.expectations import SURFACES
from tests.security.matrix.scene import build_scene
from tests.security.matrix.test_matrix import Walk, filled
from tests.support.estate import sql
from tests.support.legacy import census, decide, legacy_native, mirror_of

MASKED, HIDDEN = "MASKEDVALUE", 770_077_007_700
ROWS = [{"id": 2, "tail": MASKED}, {"id": HIDDEN, "tail": "hidden"}]
# As they are, and as the bounds of a column are sent to an engine.
RAW = [MASKED.encode(), HIDDEN.to_bytes(8, "little")]
SPELLINGS = [MASKED, str(HIDDEN), f"{HIDDEN:,}", IN_ICEBERG, IN_POSTGRES]
SPELLINGS += [text for each in RAW for text in (each.hex(), base64.b64encode(each)[:10].decode())]
MARKER = re.compile("|".join(map(re.escape, SPELLINGS)), re.IGNORECASE)
NAMES_A_TABLE = re.compile(r"{table}|{dataset}|{table_name}|eastern_table")


def plant(estate, things):
    """Puts the markers in a table of each kind, and binds all of east's tables."""
    native, stranded = (Dataset.objects.get(id=things[name]) for name in ("table", "dataset"))
    estate.append(native, ROWS)
    estate.append(native, [{"id": 3}])
    quarantined = legacy_native(estate, [{"id": 1}], ROWS, name="quarantined")
    decide(estate, "declare-substrate", object=quarantined.id, resolution="keep-catalog")
    misfit = estate.create("misfit", storage_backend="postgres")
    document = json.dumps({"id": MASKED})
    sql("INSERT INTO dataset_rows (dataset_id, data) VALUES (%s, %s)", misfit.id, document)
    tables = [native, stranded, quarantined, misfit, mirror_of(estate, ROWS)]
    # What an exempt principal's query leaves behind is walked too.
    asked = {"workspace": "east", "sql": f"FROM mirror WHERE tail = '{MASKED}'"}
    estate.api().post("/sql", asked)
    estate.api().post("/equivalences", asked | {"candidate": "postgres"})
    census()
    with atomic():
        set_tags(native.schema, ["private"], actor=estate.owner)
    for person in (estate.owner, estate.operator):
        grant(person, Privilege, estate.east, actor=estate.owner)
    terms = {"column": "tail", "mask": "last1", "filter": "id < 100", "exempt": [estate.operator]}
    set_policy(estate.east, "private", tag="private", **terms, actor=estate.owner)
    # So is an exempt principal's erasure, whose filter and reason quote the values.
    where = f"tail = '{MASKED}' OR id = {HIDDEN}"
    erasure = parse("erase-rows", {"object": native.id, "filter": where})
    things["erasure"] = propose(erasure, f"For {MASKED}.", actor=estate.operator).id
    return tables


def variants(rule, snapshot):
    """The rule itself, with each section, format and option that shows something else."""
    paths = [rule.path]
    if "{section}" in rule.path:
        paths = [rule.path.replace("{section}", slug) for slug in SECTIONS]
    elif "{decision}" in rule.path:
        paths += [rule.path.replace("{decision}", "{erasure}")]
    elif rule.path.endswith("/stream"):
        paths = [f"{rule.path}?format={name}" for name in FORMATS]
    elif rule.method == "GET" and rule.path.endswith("/rows"):
        paths += [f"{rule.path}?snapshot={snapshot}", f"{rule.path}?limit=1"]
    elif rule.path.endswith("/aggregate"):
        paths += [f"{rule.path}?measure=max(id)&group_by=tail"]
    elif rule.method == "GET" and rule.session and "{" not in rule.path and "?" not in rule.path:
        paths += [f"{rule.path}?export"]
    body = rule.body
    if isinstance(body, dict) and "sql" in body:
        body = body | {"sql": "SELECT * FROM eastern_table"}
    return [replace(rule, path=path, body=body) for path in paths]


def requests(rules, things, tables):
    snapshot = table_of(tables[0]).loaded.metadata["snapshots"][-2]["snapshot-id"]
    for rule in (variant for each in rules for variant in variants(each, snapshot)):
        is_aimed = NAMES_A_TABLE.search(f"{rule.path} {rule.body}")
        reads = rule.method == "GET" or "sql" in str(rule.body)
        for table in tables if is_aimed and reads else tables[:1]:
            aimed = {"table": table.id, "dataset": table.id, "table_name": table.name}
            named = things | aimed if is_aimed and reads else things
            body = filled(rule.body, named)
            if isinstance(body, dict) and "sql" in body:
                body["sql"] = body["sql"].replace("eastern_table", table.name)
            yield rule, filled(rule.path, named), body


def shows_a_marker(response):
    content = response.getvalue()
    if content.startswith(b"PAR1"):
        content = str(pq.read_table(io.BytesIO(content)).to_pylist()).encode()
    text = f"{content.decode(errors='replace')} {response.headers}"
    return bool(MARKER.search(text)) or any(each in content for each in RAW)


@pytest.mark.slow
def test_no_answer_shows_a_marker_to_the_bound_and_many_do_to_the_exempt(estate, settings):
    settings.NOTIFY = {"owners": "http://127.0.0.1:1/"}  # No worker runs, so nothing is sent.
    scene = build_scene(estate)
    tables = plant(estate, scene.things)
    walk, shown = Walk(scene), {"owner": set(), "operator": set()}
    rules = [
        rule for each in SURFACES.values() for rule in each if rule.who or rule.method == "GET"
    ]

    for (rule, path, body), caller in product(requests(rules, scene.things, tables), shown):
        is_read = rule.method == "GET" or "sql" in str(body)
        is_aimed = NAMES_A_TABLE.search(f"{rule.path} {rule.body}") or "{erasure}" in rule.path
        if caller == "operator" and not (is_read and is_aimed):
            continue
        response = walk.send(rule, path, body, caller)
        assert response.status_code != 500, (path, caller)
        if shows_a_marker(response):
            shown[caller].add(rule.path)
        if not is_read and response.status_code < 400:
            walk.snapshot.restore()

    assert shown["owner"] == set()
    assert shown["operator"] >= {
        *(f"/api/v1/objects/{{table}}/stream?format={name}" for name in FORMATS),
        "/api/v1/objects/{table}/rows",
        "/api/v1/objects/{table}/aggregate?measure=max(id)&group_by=tail",
        *("/api/v1/sql", "/sql/", "/comparisons/{dataset}/", "/routes/{dataset}/"),
        *("/datasets/{dataset}/rows/", "/datasets/{dataset}/comparison/", "/decisions/{erasure}/"),
    }
