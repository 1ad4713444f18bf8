"""Saved hashes join with their source's, and nobody learns the hash of a value that they chose."""

import io
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection

from governance.datasets.commits import table_of
from governance.datasets.drops import drop_object
from governance.datasets.renames import rename_dataset
from governance.door.uploads import upload
from governance.door.v1 import open_dataset
from governance.gate.births import NewObject
from governance.models import Dataset, Schema, Tag, Writer
from governance.refusals import Invalid, PolicyBound
from governance.sql import gateway
from storage.uploads.options import Options
from tests.governance.iceberg_rest.engine import Engine, appending, ok
from tests.governance.policies.people import (
    ROWS,
    SHAPE,
    SUBSTRATES,
    alter,
    people,
    protect,
    query,
    reader,
    seen,
    tag,
)
from tests.governance.policies.test_derived_tables import derive
from tests.support.erasure import erase
from tests.support.estate import refusal, sql
from tests.support.legacy import decide, proposal

GUESS, NULLS = ROWS[0]["ssn"], [None] * 4


@pytest.fixture
def table(estate):
    table = people(estate)
    tag(estate, table, "pii", "ssn")
    protect(estate, tag="pii", mask="hash")
    return table


@pytest.fixture
def analyst(estate):
    return reader(estate)


def values(principal, table, name="ssn"):
    return sorted((row[name] for row in seen(principal, table)), key=str)


@pytest.mark.slow
def test_saved_hashes_read_back_as_they_were_and_what_is_computed_is_null(estate, table, analyst):
    hashes, colleague = values(analyst, table), reader(estate, "colleague")
    cases = {
        "SELECT ssn FROM people": hashes,
        "SELECT * FROM made_0": hashes,
        "WITH c AS (SELECT ssn AS x FROM made_1) SELECT DISTINCT x AS ssn FROM c": hashes,
        "SELECT ssn FROM people JOIN made_0 USING (ssn)": hashes,
        "SELECT ssn FROM people UNION SELECT ssn FROM made_0": hashes,
        "SELECT max(ssn) AS ssn FROM people": hashes[-1:],
        f"SELECT ssn FROM people AT (VERSION => {table_of(table).snapshot_id})": hashes,
        "SELECT upper(ssn) AS ssn FROM people": NULLS,
        "SELECT ssn FROM made_7": NULLS,
        f"SELECT ssn FROM people UNION ALL SELECT '{GUESS}'": [*NULLS, None],
        f"SELECT coalesce(nullif(ssn, ssn), '{GUESS}') AS ssn FROM people": NULLS,
    }
    for number, (select, shown) in enumerate(cases.items()):
        made = derive(estate, select, analyst, f"CREATE TABLE made_{number}")
        assert values(analyst, made) == values(colleague, made) == shown, select
        assert Tag.objects.filter(scope_id=made.id, name="pii").exists()

    assert values(analyst, derive(estate, "FROM made_0")) == hashes
    mixed = derive(estate, "FROM made_0 UNION ALL SELECT ssn FROM people", create="CREATE TABLE m")
    assert values(analyst, mixed) == NULLS * 2


@pytest.mark.slow
@pytest.mark.parametrize("substrate", SUBSTRATES)
def test_no_rows_are_added_to_saved_hashes(estate, table, analyst, substrate):
    create = f"CREATE TABLE made WITH (storage_backend = '{substrate}')"
    made = derive(estate, "FROM people", analyst, create)
    handle, hashes = estate.open(made), values(analyst, table)

    for write in (handle.append, handle.upsert, handle.replace):
        with pytest.raises(PolicyBound, match="holds saved hashes in ssn"):
            write(ROWS)
    replaced = query(estate, estate.app, "CREATE OR REPLACE TABLE made AS FROM people")
    assert refusal(replaced) == (403, "policy-bound")
    assert handle.delete(where="id = 9").rows == 0
    if substrate == "iceberg":
        protect(estate, tag="pii", mask="hash", exempt=[exempt := reader(estate, "exempt")])
        engine = Engine(estate, exempt)
        alter(engine, made, rename={"ssn": "code", "region": "ssn"})
        loaded = ok(engine.load("made"))
        requires, updates = appending(loaded["metadata"])
        for answer in (
            engine.commit(*updates, name="made", requires=requires),
            engine.register(loaded["metadata-location"], "made", overwrite=True),
        ):
            assert (answer.status_code, "saved hashes in code" in answer.text) == (403, True)
        assert values(analyst, made, "code") == hashes
    else:
        row = f'{{"ssn": "{GUESS}"}}'
        sql("INSERT INTO dataset_rows (dataset_id, data) VALUES (%s, %s)", made.id, row)
        assert values(analyst, made) == sorted([*hashes, None], key=str)


@pytest.mark.slow
def test_hashes_replace_no_rows_since_the_history_holds_values(estate, table, analyst):
    old = people(estate, "old")

    answer = query(estate, analyst, "CREATE OR REPLACE TABLE old AS FROM people")

    assert refusal(answer) == (403, "policy-bound")
    assert "Drop it first" in answer.text
    drop_object(old.id, purge=False, actor=analyst)
    made = derive(estate, "FROM people", analyst, "CREATE OR REPLACE TABLE old")
    assert values(analyst, made) == values(analyst, table)


def test_saved_hashes_are_null_under_another_mask_and_return_with_hash(estate, table, analyst):
    made = derive(estate, "FROM people", analyst)

    protect(estate, tag="pii", mask="last4")
    assert values(analyst, made) == NULLS
    with pytest.raises(PolicyBound, match="saved hashes"):
        open_dataset(made.id, actor=analyst).append(ROWS)

    protect(estate, tag="pii", mask="hash")
    assert values(analyst, made) == values(analyst, table)


@pytest.mark.slow
def test_hashes_that_no_policy_covers_take_rows_and_are_then_null_under_a_tag(estate, analyst):
    protect(estate, "named", dataset=(table := people(estate)), column="ssn", mask="hash")
    kept, mixed = (derive(estate, "FROM people", analyst, f"CREATE TABLE {n}") for n in "km")
    estate.append(mixed, [{"id": 9, "ssn": "0" * 32}])

    protect(estate, tag="pii", mask="hash")
    for each in (kept, mixed):
        tag(estate, each, "pii", "ssn")

    assert values(analyst, kept) == values(analyst, table)
    assert values(reader(estate, "colleague"), mixed) == [*NULLS, None]


def test_values_read_before_a_policy_came_do_not_pass_for_hashes(estate, analyst, monkeypatch):
    tag(estate, table := people(estate), "pii", "ssn")
    cancellable = gateway._cancellable

    def after_the_read(*given):
        protect(estate, tag="pii", mask="hash")
        return cancellable(*given)

    monkeypatch.setattr(gateway, "_cancellable", after_the_read)
    made, colleague = derive(estate, "FROM people", analyst), reader(estate, "colleague")

    assert values(colleague, made) == values(colleague, table)


def uploaded(estate, analyst, **place):
    new = NewObject(workspace="east", name="guesses", **place)
    return upload(io.BytesIO(f"id,ssn\n1,{GUESS}\n".encode()), new, Options(), actor=analyst)[0]


def selected(estate, analyst):
    return derive(estate, f"SELECT '{GUESS}' AS ssn", analyst)


def appended(estate, analyst, **options):
    made = estate.create("guesses", shape=SHAPE, **options)
    open_dataset(made.id, actor=analyst).append(ROWS[:1])
    return made


def appended_in_postgres(estate, analyst):
    return appended(estate, analyst, storage_backend="postgres")


def replaced(estate, analyst):
    people(estate, "made")
    return derive(estate, f"SELECT '{GUESS}' AS ssn", analyst, "CREATE OR REPLACE TABLE made")


def copied_by_the_exempt(estate, analyst):
    uploaded(estate, analyst)
    return derive(estate, "FROM guesses")


def named_as_a_source(estate, analyst):
    sources = (uploaded(estate, analyst).id,)
    made = estate.create("made", shape=SHAPE, producer="transform", sources=sources)
    estate.append(made, ROWS[:1])
    return made


def registered(estate, analyst):
    estate.append(former := estate.create("former", shape=SHAPE), ROWS[:1])
    file = table_of(former).loaded.metadata_location
    drop_object(former.id, purge=False, actor=analyst)
    ok(Engine(estate, analyst).register(file, "made"))
    return Dataset.objects.get(name="made")


def committed(estate, analyst):
    """An engine's snapshot, which points at files that are there."""
    estate.append(made := estate.create("made", shape=SHAPE), ROWS[:1])
    engine, metadata = Engine(estate, analyst), table_of(made).loaded.metadata
    files = {"manifest-list": metadata["snapshots"][-1]["manifest-list"]}
    requires, updates = appending(metadata, 0, **files)
    ok(engine.commit(*updates, name="made", requires=requires))
    return made


def altered(estate, analyst):
    """A new column's default is a value of the engine's choosing."""
    estate.append(made := estate.create("made", shape=SHAPE), ROWS[:1])
    alter(Engine(estate, analyst), made, add=["more"])
    return made


WAYS = [uploaded, selected, appended, appended_in_postgres, replaced, copied_by_the_exempt]
WAYS += [named_as_a_source, registered, committed, altered]


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_whoever_may_have_chosen_the_values_gets_null_for_their_hashes(estate, table, analyst, way):
    guesses, colleague = way(estate, analyst), reader(estate, "colleague")
    tag(estate, guesses, "pii", "ssn")

    assert values(analyst, guesses) == [None]
    assert values(colleague, guesses) == [seen(analyst, table, where="id = 1")[0]["ssn"]]
    assert estate.api(analyst).get(f"/objects/{guesses.id}/access").json()["masks"] == {
        "ssn": "null"
    }
    with pytest.raises(PolicyBound, match="hashed column"):
        open_dataset(guesses.id, actor=analyst).append([{"id": 5}])


@pytest.mark.slow
@pytest.mark.parametrize("by_tag", [True, False])
def test_nor_do_they_get_them_from_a_colleagues_copy(estate, table, analyst, by_tag):
    colleague = reader(estate, "colleague")
    if by_tag:
        tag(estate, guesses := appended(estate, analyst), "pii", "ssn")
    else:
        protect(
            estate, "named", dataset=(source := people(estate, "source")), column="ssn", mask="hash"
        )
        guesses = derive(estate, f"SELECT '{GUESS}' AS ssn", analyst, "CREATE TABLE first")
        new = {"shape": SHAPE, "producer": "transform", "sources": (guesses.id, source.id)}
        estate.append(guesses := estate.create("guesses", **new), ROWS[:1])

    copy = derive(estate, "SELECT ssn FROM guesses", colleague, "CREATE TABLE copy")
    again = derive(estate, "FROM copy", colleague, "CREATE TABLE again")

    for each in (copy, again, derive(estate, "FROM copy")):
        assert values(colleague, each) == values(colleague, guesses) != [None]
        assert values(analyst, each) == [None]
        assert estate.api(analyst).get(f"/objects/{each.id}/access").json()["own_columns"] == [
            "ssn"
        ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "left"),
    [
        (f"ssn = '{GUESS}'", [2, 3, 4]),
        (f"ssn IN ('it''s', '{GUESS}') OR code = 2", [3, 4]),
        ("code != 2 AND NOT code IN (3) AND ssn IS NOT NULL", [2, 3]),
        ("code NOT IN (1, -7)", [1]),
    ],
)
def test_an_erasure_finds_a_value_among_saved_hashes(estate, table, analyst, where, left):
    coded = derive(estate, "SELECT id, ssn, id AS code FROM people", create="CREATE TABLE coded")
    tag(estate, coded, "pii", "code")
    made = derive(estate, "FROM coded", analyst)

    erase(estate, made, where)

    assert values(analyst, made, "id") == left
    with pytest.raises(Invalid, match="holds saved hashes"):
        erase(estate, made, "ssn > 'a'")


def test_an_author_is_warned_that_what_they_computed_from_hashes_is_null(estate, table, analyst):
    def warnings(name, value):
        sql = f"CREATE TABLE {name} AS SELECT {value} AS v FROM people"
        return query(estate, analyst, sql).json()["warnings"]

    assert (warnings("a", "count(ssn)"), warnings("b", "ssn")) == (["saved-as-null"], [])


@pytest.mark.slow
def test_nor_does_a_tagged_schema_or_a_join_hash_them(estate, table, analyst):
    ok(Engine(estate, analyst).create_namespace("hr"))
    tag(estate, schema := Schema.objects.get(name="hr"), "pii")
    moved = appended(estate, analyst)
    rename_dataset(moved.id, schema=schema, name="moved", actor=analyst)
    born = derive(estate, f"SELECT '{GUESS}' AS ssn", analyst, "CREATE TABLE hr.born")
    joined = derive(estate, f"SELECT if(id = 1, '{GUESS}', ssn) AS ssn FROM people", analyst)

    for each in (moved, born, uploaded(estate, analyst, schema="hr"), joined):
        assert set(values(analyst, each)) == {None}


def test_a_steward_who_only_defines_and_tags_a_table_sees_its_hashes(estate, table, analyst):
    made, api = estate.create("made", shape=SHAPE, actor=analyst), estate.api(analyst)
    api.patch(f"/objects/{made.id}/columns/ssn", tags=["pii"], description="Theirs.")
    estate.append(made, ROWS)

    assert values(analyst, made) == values(analyst, table)


def test_a_decision_that_names_the_column_shows_its_writer_the_hashes(estate, table, analyst):
    tag(estate, guesses := appended(estate, analyst), "pii", "ssn")
    terms = {
        "workspace": "east",
        "name": "n",
        "object": guesses.id,
        "column": "ssn",
        "mask": "hash",
    }

    harms = proposal(estate, "set-policy", **terms).preview["harms"]
    decide(estate, "set-policy", **terms)

    assert "These have written there, and will learn their values' hashes: analyst." in harms
    assert values(analyst, guesses)[0] in values(analyst, table)


def test_an_upgrade_finds_the_earlier_writers(estate, analyst):
    made = [appended_in_postgres(estate, analyst), selected(estate, analyst)]
    Writer.objects.all().delete()

    with connection.schema_editor() as editor:
        import_module("governance.migrations.0017_hashed_values").record_writers(apps, editor)

    assert {(each.dataset, each.principal) for each in Writer.objects.all()} == {
        (each, analyst) for each in made
    }
