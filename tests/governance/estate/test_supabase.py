"""Carbon governing a Supabase project, as a role that has only what the printed SQL gave it."""

from html import unescape
from uuid import uuid4

import psycopg
import pytest
from django.core.management import CommandError
from django.test import Client

from governance.datasets.drops import drop_object, undrop_object
from governance.datasets.placement import rename_object
from governance.datasets.tenants import create_tenant
from governance.door.routing_facts import dataset_facts
from governance.gate.new_tables import sweep_new_tables
from governance.models import AccessEvent, Binding, Dataset, Finding, PendingTable, Port
from governance.refusals import Invalid, NameTaken
from storage.catalog import TableRef
from storage.rows.codec import to_records
from storage.tables.table import IcebergTable
from tests.support.attached import carbon, run
from tests.support.estate import refusal, source
from tests.support.legacy import census, decide, undo
from tests.support.supabase import ROWS, SHAPE, TEMPLATE

pytestmark = pytest.mark.slow

NEW = {"workspace": "norte", "shape": SHAPE}


def at_p0(supabase, mapping=None):
    estate = supabase.govern(mapping)
    decide(estate, "set-phase", phase="P0", writer_copes=True)
    return estate


def their_read(supabase, ref):
    return to_records(IcebergTable.open(supabase.catalog, ref).scan().read_all())


def page(estate):
    console = Client()
    console.force_login(estate.viewer)
    return unescape(console.get("/attachment/").text)


def test_every_write_works_under_the_applications_constraints(supabase, queue):
    estate = at_p0(supabase)
    assert "were refused" not in supabase.attached
    assert "can be read: 5 of 5" in supabase.attached
    assert supabase.sql("SELECT has_table_privilege('anon', 'datasets', 'SELECT')") == [(True,)]
    assert census().state == "complete"
    assert "Propose phase P1" in page(estate)

    details = {"created_by": str(supabase.user), "description": "Pedidos del día"}
    born = estate.create("pedidos", **NEW, **details)
    estate.append(born, ROWS)
    ref = supabase.ref(born.id)
    assert their_read(supabase, ref) == ROWS
    assert supabase.sql(
        "SELECT d.created_by, f.created_by, description, iceberg_namespace, column_count, status"
        " FROM datasets d JOIN project_files f ON f.id = file_id WHERE d.id = %s",
        born.id,
    ) == [(supabase.user, supabase.user, "Pedidos del día", *ref.namespace, 2, "ready")]

    plain = estate.create("stock", **NEW, storage_backend="postgres")
    handle = estate.open(plain, "ingest.upload")  # Which the application's flag mirrors.
    handle.append(source(ROWS))
    handle.upsert(source([{"id": 2, "nombre": "Lugo"}, {"id": 3, "nombre": "Vigo"}]))
    handle.delete(where="id = 1")
    queue.drain()
    rows = [{"id": 2, "nombre": "Lugo"}, {"id": 3, "nombre": "Vigo"}]
    assert estate.read(plain) == their_read(supabase, supabase.ref(plain.id)) == rows
    assert supabase.sql(
        "SELECT transaction_type, t.status, d.created_by, iceberg_namespace"
        " FROM dataset_transactions t JOIN datasets d ON d.id = dataset_id"
        " WHERE d.id = %s ORDER BY committed_at",
        plain.id,
    ) == [
        (kind, "COMMITTED", supabase.carbon_user, *ref.namespace)
        for kind in ("APPEND", "UPDATE", "DELETE")
    ]

    deleted = (
        "SELECT d.deleted_at IS NOT NULL, f.deleted_at IS NOT NULL"
        " FROM datasets d JOIN project_files f ON f.id = file_id WHERE d.id = %s"
    )
    drop_object(born.id, purge=False, actor=estate.app)
    assert supabase.sql(deleted, born.id) == [(True, True)]
    undrop_object(born.id, actor=estate.app)
    assert supabase.sql(deleted, born.id) == [(False, False)]
    assert their_read(supabase, ref) == ROWS

    decide(estate, "set-write-flag", port="ingest.upload", mode="off")
    flag = decide(estate, "set-read-flag", object=plain.id, mode="iceberg")
    flags = "SELECT port, mode FROM lakehouse_read_flags WHERE dataset_id IS NOT NULL"
    assert supabase.sql(flags) == [("*", "iceberg")]
    route = estate.api().get(f"/objects/{plain.id}/route", port="graph.explorer.*")
    assert route.json()["substrate"] == "iceberg"
    undo(estate, flag)
    assert supabase.sql(flags) == []

    for port in ("export.stream", "graph.explorer.*"):
        decide(estate, "set-read-flag", port=port, mode="iceberg")
    promotion = decide(estate, "promote", object=plain.id)
    queue.drain()
    declared = "SELECT storage_backend FROM datasets WHERE id = %s"
    assert supabase.sql(declared, plain.id) == [("iceberg",)]
    undo(estate, promotion)
    queue.drain()
    assert (supabase.sql(declared, plain.id), estate.read(plain)) == ([("postgres",)], rows)
    decide(estate, "set-phase", phase="P1")
    assert supabase.sql(declared, supabase.ids["ventas"]) == [("iceberg",)]

    estate.api().post(f"/objects/{born.id}/credentials", {"privilege": "TABLE_READ_DATA"})
    assert AccessEvent.objects.get().outcome == "granted"
    create_tenant("este", "Este", actor=estate.owner)
    owners = "SELECT owner_id FROM workspaces WHERE slug = 'este'"
    assert supabase.sql(owners) == [(supabase.carbon_user,)]

    client = estate.api().client
    prefix = client.get("/iceberg/v1/config", {"warehouse": "norte"}).json()["overrides"]["prefix"]
    schema = {
        "type": "struct",
        "fields": [{"id": 1, "name": "a", "type": "int", "required": False}],
    }
    tables = f"/iceberg/v1/{prefix}/namespaces/default/tables"
    request = {"name": "motor", "schema": schema, "stage-create": True}
    assert client.post(tables, request, "application/json").status_code == 200
    [(staged, name)] = run("theirs", "SELECT id, name FROM carbon.governance_stagedtable")
    assert name == supabase.ref(staged).name

    facts = supabase.check(supabase.mapping(), writes=False).sql["facts"][0]
    with psycopg.connect(supabase.url, cursor_factory=psycopg.RawCursor) as application:
        for dataset in Dataset.objects.tables().with_oracle():
            expected = tuple(vars(dataset_facts(dataset)).values())
            assert application.execute(facts, [dataset.id]).fetchone() == expected, dataset.name


def test_a_birth_without_a_user_of_the_applications_is_refused_by_name(supabase):
    estate = at_p0(supabase, supabase.check().mapping)
    birth = {"workspace": "norte", "name": "nuevo", "columns": [{"name": "a", "type": "int"}]}
    tables = len(list(supabase.catalog.tables(supabase.shared.id)))
    for more, says in (
        ({}, "needs one of the application's users"),
        ({"created_by": str(uuid4())}, "refuses the created_by"),
        ({"created_by": "ana"}, "refuses the created_by"),
    ):
        answer = estate.api().post("/objects", birth | more)
        assert refusal(answer) == (400, "invalid")
        assert says in answer.json()["detail"]
        assert "created_by" in answer.json()["fields"]
    with pytest.raises(Invalid, match=r"public\.workspaces needs"):
        create_tenant("este", "Este", actor=estate.owner)
    assert len(list(supabase.catalog.tables(supabase.shared.id))) == tables
    named = estate.api().post("/objects", birth | {"created_by": str(supabase.user)})
    assert named.status_code == 201


def test_a_name_that_the_application_took_first_keeps_its_table(supabase):
    places = f'path = ["lago", "tabla"]\nform = "object"\nnames = ["lago.{{name}}", "{TEMPLATE}"]'
    estate = at_p0(supabase, supabase.mapping().replace(f'names = ["{TEMPLATE}"]', places))
    theirs = TableRef(supabase.shared.id, ("lago",), "ocupado")
    supabase.table(theirs, ROWS)
    with pytest.raises(NameTaken, match=r"lago\.ocupado"):
        estate.create("ocupado", **NEW)
    # As a crash would leave it, between recording the intent and asking the catalog.
    PendingTable.objects.create(
        dataset_id=uuid4(), warehouse_id=theirs.warehouse_id, namespace=["lago"], name="ocupado"
    )
    sweep_new_tables()
    assert (their_read(supabase, theirs), PendingTable.objects.count()) == (ROWS, 0)

    born = estate.create("libre", **NEW, metadata={"lago": {"color": "azul"}})
    assert supabase.sql("SELECT metadata FROM datasets WHERE id = %s", born.id) == [
        ({"lago": {"color": "azul", "tabla": {"namespace": "lago", "table": "libre"}}},)
    ]

    twin = supabase.dataset("clientes")
    query = {"workspace": "norte", "sql": "SELECT * FROM clientes"}
    answer = estate.api().post("/sql", query)
    assert (refusal(answer), str(twin) in answer.json()["detail"]) == ((409, "conflict"), True)
    client = estate.api().client
    prefix = client.get("/iceberg/v1/config", {"warehouse": "norte"}).json()["overrides"]["prefix"]
    loaded = client.get(f"/iceberg/v1/{prefix}/namespaces/default/tables/clientes")
    assert (loaded.status_code, str(twin) in loaded.text) == (409, True)
    rename_object(twin, born.schema, "otros", actor=estate.app)
    assert estate.api().post("/sql", query).status_code == 200


def test_a_census_names_a_wrong_mapping_and_opens_no_false_finding(supabase):
    right = supabase.mapping()
    estate = supabase.observe(right.replace("ds_{id_snake}", "t_{id_hex}"))

    def named(says):
        taken = census()
        [unknown] = taken.unknowns
        assert (taken.state, unknown["plane"]) == ("partial", "mapping")
        assert says in unknown["reason"]
        assert says in page(estate)
        assert taken.counts["missing-table"] is None
        return set(Finding.objects.values_list("kind", "subject", "state"))

    def attach(mapping):
        return supabase.command("attach", "--mode=observe", mapping=mapping)

    assert named("template is wrong") == set()
    assert "seal is wrong" in attach(right.replace("iceberg_native", "nativo"))
    assert named("seal is wrong") == set()

    assert "table: 3 of 3" in attach(right)
    assert census().state == "complete"
    true = set(Finding.objects.values_list("kind", "subject", "state"))
    assert ("substrate-divergence", "ventas", "open") in true
    assert not {"missing-table", "unlinked-table", "mirror-mismatch"} & {kind for kind, *_ in true}

    prefix = "UPDATE carbon.catalog_warehouse SET key_prefix = %s WHERE name = 'lakehouse'"
    run("carbon", prefix, "warehuose/")
    assert named("Carbon has warehuose/") == true
    run("carbon", prefix, "warehouse/")
    supabase.sql("DROP POLICY carbon_observer ON dataset_rows")
    assert named("Row security hides rows of public.dataset_rows") == true


def test_a_misspelt_shared_prefix_makes_no_warehouse(supabase, settings):
    mapping = supabase.mapping()
    run("carbon", "TRUNCATE carbon.catalog_warehouse CASCADE")
    settings.SHARED_PREFIX = "warehuose/"
    with pytest.raises(CommandError, match="files under warehouse/"):
        supabase.govern(mapping)
    assert supabase.catalog.warehouses() == []


def test_a_later_attach_removes_ports_but_overrules_no_decision(supabase):
    mapping = supabase.mapping()
    estate = supabase.govern(mapping)

    def ports():
        return set(Port.objects.values_list("name", flat=True))

    assert ports() == {"datasets.browse", "export.stream", "graph.explorer.*"}
    decide(estate, "add-port", name="maps.*")
    decide(estate, "remove-port", port="graph.explorer.*")
    Port.objects.filter(name="export.stream").update(column_share=10)
    said = supabase.attach(mapping.replace('"datasets.browse", "export.stream", ', ""))
    assert ports() == {"maps.*", "export.stream"}
    assert "export.stream is no longer listed" in said


def test_the_first_releases_mapping_and_views_go_on_working(supabase):
    """As its check suggested it, with the values that an owner had to add."""
    user = f'fill = {{ created_by = "{supabase.carbon_user}" }}'
    estate = supabase.govern(f"""
        ports = ["datasets.browse"]
        shapes.form = "list"
        iceberg.names = ["{TEMPLATE}"]
        tables.access_events.name = false
        tables.lakehouse_write_flags.values.mode.mirror = "dual"
        tables.dataset_rows.columns.position = "row_index"
        tables.iceberg_sync_log.columns.started_at = "created_at"
        [tables.project_files]
        columns.kind = "type"
        {user}
        [tables.datasets]
        values.status.active = "ready"
        {user}
        [tables.dataset_transactions]
        values.status = {{ open = "OPEN", committed = "COMMITTED" }}
        fill.transaction_type = "APPEND"
    """)
    run(
        "theirs",
        "ALTER TABLE carbon.estate_attachment DROP edition, DROP seen;"
        " ALTER VIEW carbon.datasets RENAME iceberg_namespace TO absent",
    )
    carbon("migrate", "--skip-checks")

    assert "Take a complete census" in page(estate)
    assert census().state == "complete"
    born = estate.create("nuevo", **NEW, storage_backend="postgres")
    estate.append(born, ROWS)
    assert estate.read(born) == ROWS
    drop_object(born.id, purge=False, actor=estate.app)
    gone = supabase.sql("SELECT name FROM datasets WHERE deleted_at IS NOT NULL ORDER BY 1")
    assert (gone, Binding.objects.count()) == ([("borrado",), ("nuevo",)], 3)
