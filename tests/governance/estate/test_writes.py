"""All that Carbon writes, through views over the owner's tables and with the guide's grants."""

import psycopg
import pytest
from django.core.management import CommandError
from django.db import transaction

from governance.datasets.commits import lock_for_write
from governance.datasets.drops import drop_object, undrop_object
from governance.datasets.placement import rename_object
from governance.datasets.tenants import create_tenant
from governance.models import (
    AccessEvent,
    Binding,
    Dataset,
    DatasetRow,
    Installation,
    Workspace,
    Writer,
)
from governance.refusals import EstateRefused
from governance.rollout.retirement import RetirementCheck
from tests.support.attached import COLUMNS, MAPPING, OLD_NAMESPACE, SEALED, TENANT, carbon
from tests.support.estate import SHAPE, source
from tests.support.legacy import decide, open_findings, undo

ROWS = [{"id": 1, "tail": "N1"}, {"id": 2, "tail": "N2"}]
# An owner with as few columns as Carbon can do with.
SPARSE = """
    ALTER TABLE dataset_rows DROP txn_id, DROP seq;
    ALTER TABLE data_sets DROP deleted_at, DROP "rowCount", DROP file_id;
    DROP TABLE project_files, iceberg_sync_log
"""
# Rows numbered by the application, and events of its own.
NUMBERED = """
    ALTER TABLE dataset_rows ALTER seq DROP DEFAULT;
    CREATE TABLE access_events (
        id uuid, at timestamptz, principal text, workspace_id uuid, dataset_id uuid, action text,
        privilege text, outcome text, location text, expires_at timestamptz, detail jsonb
    );
    GRANT SELECT, INSERT ON access_events TO carbon_governor
"""

pytestmark = pytest.mark.slow


def govern(owner, *, alter=None, mapping=MAPPING):
    owner.sql("ALTER TABLE data_sets DROP CONSTRAINT backend_is_known")
    owner.admit_governor()
    if alter:
        owner.sql(alter)
    owner.attach("govern", mapping=mapping)
    Installation.objects.update(phase="P0")
    return owner.staff()


def sparse_mapping():
    gone = (
        'transaction_id = "txn_id", position = "seq", ',
        'status = "deleted_at"',
        'row_count = "rowCount"',
    )
    head, _, tail = MAPPING.partition("[tables.iceberg_sync_log]")
    for words in gone:
        head = head.replace(words, "")
    return head + tail[tail.index("[tables.") :]


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def test_an_upgrade_finds_who_has_written_to_the_owners_tables(owner):
    owner.dataset("old", ROWS)
    estate = govern(owner)
    estate.append(born := estate.create("born", workspace=TENANT), ROWS)

    carbon("migrate", "governance", "0016", "--skip-checks")
    carbon("migrate", "--skip-checks")

    assert list(Writer.objects.values_list("dataset", "principal")) == [(born.id, estate.app.id)]


def test_births_and_changes_are_written_in_the_owners_terms(owner):
    meta = {"history": {"lineage": {"producer": "join", "sourceDatasetIds": []}}, "pinned": True}
    old = owner.dataset("old", ROWS, meta=meta)
    estate = govern(owner)
    assert Dataset.objects.get(id=old).provenance.producer == "join"

    born = estate.create("born", workspace=TENANT, producer="split", sources=(old,), tier="gold")
    estate.append(born, ROWS)
    assert estate.read(born) == ROWS
    assert (born.tier, born.kind, born.shape) == ("gold", "table", SHAPE.to_json())
    lineage = {"producer": "split", "sourceDatasetIds": [str(old)], "upstream": [str(old)]}
    plain = [{"name": "id", "type": "bigint"}, {"name": "tail", "type": "text"}]
    recorded = {"history": {"lineage": lineage}, "lake": {"table": f"datasets.t_{born.id.hex}"}}
    assert owner.sql(
        'SELECT backend, meta, columns, "rowCount", created_by, colour FROM data_sets'
        " WHERE id = %s",
        born.id,
    ) == [("iceberg", recorded, plain, 2, "it's carbon", "grey")]
    assert owner.sql(
        "SELECT DISTINCT state, meta -> 'write', meta ? 'sink', status FROM dataset_txns t"
        " JOIN iceberg_sync_log ON txn_id = t.id WHERE t.dataset_id = %s",
        born.id,
    ) == [("done", SEALED["write"], False, "ok")]
    view = {"kind": Dataset.Kind.VIEW, "shape": None, "view_definition": "SELECT * FROM born"}
    assert estate.create("seen", workspace=TENANT, **view).kind == "view"

    old = Dataset.objects.with_related().get(id=old)
    estate.open(old).evolve([{"name": "seats", "type": "int"}])
    Dataset.objects.filter(id=old.id).update(metadata={"reviewed": True})
    rename_object(old.id, old.schema, "older", actor=estate.app)
    assert owner.sql("SELECT columns, meta, renames FROM data_sets WHERE title = 'older'") == [
        ([*COLUMNS, {"name": "seats", "type": "int"}], meta | {"reviewed": True}, 1)
    ]
    drop_object(old.id, purge=False, actor=estate.app)
    assert owner.sql("SELECT title FROM data_sets WHERE deleted_at IS NOT NULL") == [("older",)]
    assert undrop_object(old.id, actor=estate.app).status == "active"

    assert create_tenant("new", "New One", actor=estate.owner).registry.dedicated_storage
    assert Workspace.objects.get(slug="new").name == "New One"
    with pytest.raises(EstateRefused, match="too long"):
        estate.create("n" * 41, workspace=TENANT)
    assert owner.sql("SELECT count(*) FROM project_files") == [(2,)]
    with transaction.atomic():
        lock_for_write(born.id)
        with pytest.raises(psycopg.errors.LockNotAvailable):
            owner.sql("SELECT FROM data_sets WHERE id = %s FOR UPDATE NOWAIT", born.id)

    decide(estate, "set-read-flag", port="map", mode="shadow")
    flag = decide(estate, "set-read-flag", object=born.id, mode="off")
    flags = "SELECT port, mode FROM lakehouse_read_flags WHERE mode <> 'iceberg' ORDER BY 1"
    assert owner.sql(flags) == [("map", "shadow"), (None, "disabled")]
    undo(estate, flag)
    assert owner.sql(flags) == [("map", "shadow")]
    assert '"app"."dataset_rows"' in RetirementCheck([]).sql


@pytest.mark.parametrize("alter", [None, SPARSE, NUMBERED], ids=["usual", "sparse", "numbered"])
def test_a_mirror_of_theirs_is_written_synced_promoted_and_demoted(owner, queue, alter):
    routes = owner.dataset("routes", ROWS)
    owner.table(f"{OLD_NAMESPACE}.routes", ROWS)
    estate = govern(owner, alter=alter, mapping=sparse_mapping() if alter == SPARSE else MAPPING)
    routes = Dataset.objects.get(id=routes)
    assert routes.shape["identity"] == ["id"]  # From its table: the owner's form has none.
    decide(estate, "set-write-flag", object=routes.id, mode="mirror")

    handle = estate.open(routes)
    for write in (
        lambda: handle.append(source([{"id": 3, "tail": "N3"}, {"id": 4, "tail": "N4"}])),
        lambda: handle.upsert(source([{"id": 1, "tail": "new"}, {"id": 5, "tail": "N5"}])),
        lambda: handle.delete(where="id = 4"),
    ):
        write()
        queue.drain()
        assert Dataset.objects.with_oracle().get(id=routes.id).caught_up
    rows = [{"id": n, "tail": tail} for n, tail in ((1, "new"), (2, "N2"), (3, "N3"), (5, "N5"))]
    assert by_id(estate.read(routes)) == by_id(estate.read(routes, "browse")) == rows
    assert owner.sql("SELECT note FROM dataset_rows WHERE row_data ->> 'id' = '1'") == [("theirs",)]
    assert len(set(DatasetRow.objects.values_list("position"))) == 4
    assert ("mirror-mismatch", "routes") not in open_findings()

    decide(estate, "set-read-flag", port="map", mode="iceberg")
    promotion = decide(estate, "promote", object=routes.id)
    queue.drain()
    assert owner.sql("SELECT backend FROM data_sets") == [("iceberg",)]
    estate.append(routes, [{"id": 6, "tail": "N6"}])
    estate.api().post(f"/objects/{routes.id}/credentials", {"privilege": "TABLE_WRITE_DATA"})
    assert AccessEvent.objects.get().outcome == "granted"
    undo(estate, promotion)
    queue.drain()
    assert owner.sql("SELECT backend, (SELECT count(*) FROM dataset_rows) FROM data_sets") == [
        ("pg", 5)
    ]


def test_stranded_rows_are_settled_and_the_estate_reaches_p5(owner, queue):
    gliders = owner.dataset("gliders", [{"id": 9, "tail": "lost"}], seal=SEALED)
    owner.table(f"{OLD_NAMESPACE}.gliders", ROWS)
    estate = govern(owner, mapping=MAPPING.replace('"browse", "map"', ""))
    their_rows = "SELECT id, txn_id, seq, row_data FROM dataset_rows"
    before = owner.sql(their_rows)
    declared = decide(estate, "declare-substrate", object=gliders, resolution="merge-rows")
    queue.drain()
    assert (owner.sql(their_rows), len(estate.read(Dataset(gliders)))) == ([], 3)
    undo(estate, declared)
    queue.drain()
    assert owner.sql(their_rows) == before

    decide(estate, "declare-substrate", object=gliders, resolution="keep-catalog")
    queue.drain()
    for phase in ("P1", "P2", "P3", "P4", "P5"):
        decide(estate, "set-phase", phase=phase)
    syncs = owner.sql("SELECT count(*) FROM iceberg_sync_log")
    estate.append(Dataset(gliders), [{"id": 3}])
    assert Installation.current_phase() == "P5"
    assert owner.sql("SELECT count(*) FROM iceberg_sync_log") == syncs


def test_attaching_again_follows_the_new_mapping_or_keeps_the_old(owner):
    shapes = {
        "map": ({"a": "VARCHAR(20)", "b": {"type": "numeric(9, 2)"}}, ["string", "decimal(9,2)"]),
        "nested": ({"fields": [{"name": "a", "dataType": "datetime"}]}, ["timestamptz"]),
        "ours": (SHAPE.to_json(), ["long", "string"]),
        "strange": ([{"name": "a", "type": "geometry"}], None),
        "twice": ([{"name": "a", "type": "text"}] * 2, None),
        "nameless": ([1, None, [], {"type": "text"}], None),
        "scalar": ("id, tail", None),
    }
    ids = {name: owner.dataset(name, columns=given) for name, (given, _) in shapes.items()}
    owner.table("all.shared", ROWS)
    first, second = (owner.table(name, ROWS) for name in (f"{OLD_NAMESPACE}.map", "v2.map"))
    elsewhere = owner.catalog.create_warehouse("other", "prod/other/")
    owner.table(f"{OLD_NAMESPACE}.nested", ROWS, elsewhere)  # Another tenant's, for all one knows.
    govern(owner)
    for dataset in Dataset.objects.all():
        types = dataset.shape and [column["type"] for column in dataset.shape["columns"]]
        assert types == shapes[dataset.name][1], dataset.name
    bound = Binding.objects.values_list("dataset", "table_uuid")
    assert list(bound.all()) == [(ids["map"], first.uuid)]

    owner.sql("DROP VIEW carbon.datasets; ALTER TABLE data_sets ALTER size_bytes TYPE int")
    with pytest.raises(CommandError, match="attach` again"):
        carbon("setup")
    names = '"datasets.t_{id_hex}", "ws_{workspace_id_snake}.{name}"'
    said = owner.attach("govern", mapping=MAPPING.replace(names, '"v2.{name}", "all.shared"'))
    assert "same Iceberg table" in said
    assert list(bound.all()) == [(ids["map"], second.uuid)]

    with pytest.raises(CommandError, match=r"tables.datasets.columns.name: .* Did you mean title"):
        owner.attach("govern", mapping=MAPPING.replace('"title"', '"titel"'))
    with pytest.raises(CommandError, match="attached in govern mode"):
        owner.attach("observe")
    owner.sql("REVOKE DELETE ON dataset_rows FROM carbon_governor")
    with pytest.raises(CommandError, match=r"Grant this role DELETE on app.dataset_rows"):
        owner.attach("govern")
    assert Dataset.objects.count() == len(shapes)


def test_the_owners_words_stay_words(owner):
    odd = """it's "odd" $$ %s {x} \\"""
    column = odd.replace('"', '""')
    toml = odd.replace("\\", "\\\\").replace('"', '\\"')
    mapping = MAPPING
    for word in ("title", "pg", "lineage", "it's carbon"):
        mapping = mapping.replace(f'"{word}"', f'"{toml}"')
    alter = (
        f'DROP TRIGGER count_rename ON data_sets; ALTER TABLE data_sets RENAME title TO "{column}"'
    )
    estate = govern(owner, alter=alter, mapping=mapping)
    born = estate.create(odd, workspace=TENANT, storage_backend="postgres", producer="upload")
    rename_object(born.id, born.schema, "plain", actor=estate.app)
    assert (born.name, born.storage_backend, born.provenance.producer) == (
        odd,
        "postgres",
        "upload",
    )
    [(name, backend, by, meta)] = owner.sql(
        f'SELECT "{column}", backend, created_by, meta FROM data_sets'
    )
    assert (name, backend, by, list(meta["history"])) == ("plain", odd, odd, [odd])
