"""The application's rows go to quarantine and come back whole, under the printed grants."""

from uuid import uuid4

import pytest
from django.db import connection
from django.test import Client
from django.urls import reverse
from django.utils.html import strip_tags

from governance.estate.attach import whole_rows
from governance.models import DatasetRow, Installation, QuarantinedRow
from governance.refusals import EstateRefused
from tests.support.attached import MAPPING, OLD_NAMESPACE, SEALED
from tests.support.legacy import decide, undo
from tests.support.supabase import ROWS
from tests.support.supabase import SEALED as SUPABASE_SEALED

pytestmark = pytest.mark.slow

EVERY_ROW = "SELECT r::text FROM dataset_rows r ORDER BY id"
# Its trigger reads a column that Carbon's view of that name lacks.
AWKWARD = r"""
    CREATE SCHEMA private;
    CREATE TYPE private.mood AS ENUM ('glad', 'sad');
    ALTER TABLE dataset_rows
        ADD serial_number bigint GENERATED ALWAYS AS IDENTITY,
        ADD shout text GENERATED ALWAYS AS (upper(note)) STORED,
        ADD "100% {o'dd}" text NOT NULL DEFAULT E'it''s \\ 100%s\n',
        ADD raw json DEFAULT '{"b": 1,  "a": 1.0, "b": 2}',
        ADD json_null jsonb DEFAULT 'null',
        ADD sql_null jsonb,
        ADD code char(4) DEFAULT 'abc',
        ADD ratio float8 DEFAULT 0.1::float8 + 0.2::float8,
        ADD bytes bytea DEFAULT '\x00ff',
        ADD tags text[] DEFAULT '[0:1]={"a,b",NULL}',
        ADD mood private.mood DEFAULT 'sad';
    ALTER TABLE dataset_rows
        ALTER "100% {o'dd}" DROP DEFAULT, ALTER raw DROP DEFAULT, ALTER json_null DROP DEFAULT,
        ALTER sql_null SET DEFAULT '{}', ALTER code DROP DEFAULT, ALTER ratio DROP DEFAULT,
        ALTER bytes DROP DEFAULT, ALTER tags DROP DEFAULT, ALTER mood DROP DEFAULT;
    CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM tenant_id FROM projects; RETURN NEW; END';
    CREATE TRIGGER look BEFORE INSERT ON dataset_rows FOR EACH ROW EXECUTE FUNCTION look();
"""
DISCARDING = """
    CREATE FUNCTION discard() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE TRIGGER discard BEFORE INSERT ON dataset_rows
        FOR EACH ROW WHEN (NEW.row_index = 2) EXECUTE FUNCTION discard()
"""


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(whole_rows, "BATCH", 2)


@pytest.fixture
def gliders(owner):
    id_ = owner.dataset("gliders", [{"id": n, "tail": "lost"} for n in (7, 8, 9)], seal=SEALED)
    owner.table(f"{OLD_NAMESPACE}.gliders", [{"id": 1, "tail": "N1"}])
    owner.sql("ALTER TABLE data_sets DROP CONSTRAINT backend_is_known")
    return id_


@pytest.fixture
def pedidos(supabase):
    lost = [{"id": n, "nombre": "perdido"} for n in (7, 8, 9)]
    return supabase.dataset("pedidos", lost, in_iceberg=ROWS, metadata=SUPABASE_SEALED)


def govern(owner, mapping=MAPPING):
    owner.admit_governor()
    owner.attach("govern", mapping=mapping)
    return owner.staff()


def declare(estate, dataset, resolution="keep-catalog"):
    Installation.objects.update(phase="P0")
    decision = decide(estate, "declare-substrate", object=dataset, resolution=resolution)
    assert not DatasetRow.objects.filter(dataset=dataset).exists()
    return decision


def test_columns_of_every_kind_come_back_exactly(owner, gliders):
    owner.sql(AWKWARD)
    estate, before = govern(owner), owner.sql(EVERY_ROW)
    with connection.cursor() as cursor:
        cursor.execute("SET extra_float_digits = 0")
    declared = declare(estate, gliders)

    console = Client()
    console.force_login(estate.owner)
    page = console.get(reverse("console:decision", args=[declared.id])).text
    assert "Rows in quarantine" in strip_tags(page)
    assert "THEIRS" not in page

    assert undo(estate, declared).outcome == {"restored": 3}
    assert owner.sql(EVERY_ROW) == before
    assert not QuarantinedRow.objects.exists()


@pytest.mark.exhaustive
def test_rows_fit_a_table_that_has_changed_meanwhile(owner, gliders):
    owner.sql("ALTER TABLE dataset_rows ADD gone text DEFAULT 'x'")
    estate = govern(owner)
    declared = declare(estate, gliders)
    owner.sql(
        "ALTER TABLE dataset_rows DROP gone, ADD colour text NOT NULL DEFAULT 'grey',"
        " ADD origin text NOT NULL, ALTER note TYPE varchar(9);"
        " ALTER TABLE dataset_rows RENAME row_data TO payload"
    )
    mapping = MAPPING.replace('"row_data"', '"payload"').replace(
        "[tables.dataset_rows]", '[tables.dataset_rows]\nfill = { origin = "carbon" }'
    )
    owner.attach("govern", mapping=mapping)
    owner.sql(
        "INSERT INTO dataset_rows (dataset_id, seq, payload, origin) VALUES (%s, 1, '{}', 'app')",
        gliders,
    )
    [(last,)] = owner.sql("SELECT last_value FROM dataset_rows_seq_seq")
    undo(estate, declared)
    returned = "SELECT seq, payload -> 'id', note, colour, origin FROM dataset_rows WHERE seq > 1"
    assert sorted(owner.sql(returned)) == [
        (seq, id_, "theirs", "grey", "carbon") for seq, id_ in ((2, 8), (3, 9), (last + 1, 7))
    ]


@pytest.mark.exhaustive
def test_rows_keep_what_carbon_holds_for_columns_that_the_mapping_lacks(owner, gliders):
    estate = govern(owner, MAPPING.replace('transaction_id = "txn_id", position = "seq", ', ""))
    DatasetRow.objects.update(transaction_id=(transaction := uuid4()))
    before = owner.sql(EVERY_ROW)
    undo(estate, declare(estate, gliders))
    assert owner.sql(EVERY_ROW) == before
    assert set(DatasetRow.objects.values_list("transaction_id", flat=True)) == {transaction}


def test_rows_that_an_earlier_release_took_return_with_defaults(owner, gliders):
    estate = govern(owner)
    known = "SELECT id, dataset_id, txn_id, seq, row_data FROM dataset_rows ORDER BY seq"
    before = owner.sql(known)
    declared = declare(estate, gliders)
    QuarantinedRow.objects.update(original=None)
    assert undo(estate, declared).outcome == {"restored": 3}
    assert owner.sql(known) == before
    assert owner.sql("SELECT DISTINCT note FROM dataset_rows") == [(None,)]


@pytest.mark.exhaustive
def test_only_a_row_whose_number_was_taken_gets_another(supabase, pedidos):
    estate = supabase.govern()
    rows = "SELECT row_index, id, data, created_at FROM dataset_rows WHERE dataset_id = %s"
    first, *others = sorted(supabase.sql(rows, pedidos))
    declared = declare(estate, pedidos)
    supabase.sql("INSERT INTO dataset_rows VALUES (DEFAULT, %s, 0, '{\"id\": 5}')", pedidos)
    [newcomer] = supabase.sql(rows, pedidos)
    undo(estate, declared)
    assert sorted(supabase.sql(rows, pedidos)) == [newcomer, *others, (3, *first[1:])]


@pytest.mark.exhaustive
def test_a_refused_undo_changes_nothing_and_can_be_tried_again(supabase, pedidos):
    estate, before = supabase.govern(), supabase.sql(EVERY_ROW)
    declared = declare(estate, pedidos, "merge-rows")
    without = supabase.sql(EVERY_ROW)
    for obstacle, says, removal in (
        (DISCARDING, "discarded the write", "DROP TRIGGER discard ON dataset_rows"),
        (
            "ALTER TABLE dataset_rows ADD CONSTRAINT few CHECK (row_index < 2)",
            'violates check constraint "few"',
            "ALTER TABLE dataset_rows DROP CONSTRAINT few",
        ),
    ):
        supabase.sql(obstacle)
        with pytest.raises(EstateRefused, match=says):
            undo(estate, declared)
        assert (supabase.sql(EVERY_ROW), QuarantinedRow.objects.count()) == (without, 3)
        assert len(estate.read(QuarantinedRow.objects.first().dataset)) == 5
        supabase.sql(removal)
    undo(estate, declared)
    assert supabase.sql(EVERY_ROW) == before
