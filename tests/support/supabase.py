"""A Supabase project's database, catalog and bucket, as a JavaScript application leaves them.

Its tables belong to a role that is no superuser and cannot bypass row security. The tenant `norte`
uses the shared warehouse, and `sur` its own. `Supabase.ids` has these datasets:

    ventas, rutas     natives of norte and of sur, sealed and still declared postgres
    clientes          a caught-up mirror, read from Iceberg by `datasets.browse`
    lecturas          PostgreSQL only, with numbers as text, "" for none, and an extra key
    eventos           PostgreSQL only, with an array and an object
    borrado           deleted by the application
"""

import json
from uuid import uuid4

import psycopg
import pytest

from governance.estate.attach.introspection import address_of
from governance.estate.attach.report import check
from governance.models import Workspace
from storage.catalog import TableRef, open_catalog_as_admin
from storage.rows.codec import from_records
from storage.rows.shape import Shape
from storage.tables.table import IcebergTable, table_definition
from tests.support.attached import (
    FILES,
    PASSWORD,
    carbon,
    leaving_nothing,
    point_carbon_at,
    point_carbon_at_an_observers_database,
    run,
    staff,
    url,
    with_password,
)

OWNER = "project_owner"
TEMPLATE = "ws_{workspace_id_hex}.ds_{id_snake}"
SEALED = {"sink": "iceberg_native", "source": "pipeline"}
COLUMNS = [{"name": "id", "type": "integer"}, {"name": "nombre", "type": "string"}]
SHAPE = Shape.parse(
    [{"name": "id", "type": "long", "required": True}, {"name": "nombre", "type": "string"}], ["id"]
)
ROWS = [{"id": 1, "nombre": "Málaga"}, {"id": 2, "nombre": "A Coruña"}]


def columns(**types):
    return [{"name": name, "type": kind} for name, kind in types.items()]


class Supabase:
    governor_url = url("carbon_governor", "theirs")
    url = url(OWNER, "theirs")

    def __init__(self, folder):
        self.folder, self.ids, self.tenants = folder, {}, {}
        run("postgres", f"CREATE ROLE {OWNER} LOGIN SUPERUSER CREATEROLE PASSWORD '{PASSWORD}'")
        run("postgres", f"CREATE DATABASE theirs OWNER {OWNER}")
        self.sql((FILES / "supabase.sql").read_text())
        run("postgres", f"ALTER ROLE {OWNER} NOSUPERUSER")
        self.catalog = open_catalog_as_admin()

    def seed(self):
        users = "INSERT INTO auth.users (email) VALUES ('a@example.com'), ('carbon@example.com')"
        [(self.user,), (self.carbon_user,)] = self.sql(f"{users} RETURNING id")
        self.shared = self.warehouse("lakehouse", "warehouse/")
        self.tenant("norte")
        self.tenant("sur", self.warehouse("sur", "prod/sur/"))
        self.dataset("ventas", in_iceberg=ROWS, metadata=SEALED)
        self.dataset("rutas", in_iceberg=ROWS, metadata=SEALED, tenant="sur")
        self.dataset("clientes", ROWS, in_iceberg=ROWS)
        self.dataset(
            "lecturas",
            [
                {"id": 1, "importe": "0.50", "dia": "2026-07-01T00:00:00.000Z", "cp": 28002},
                {"id": "2", "importe": "", "dia": "2026-07-02", "cp": "08001", "nota": "extra"},
            ],
            columns=columns(id="integer", importe="number", dia="date", cp="string"),
        )
        self.dataset(
            "eventos",
            [{"id": 1, "etiquetas": ["a", "b"], "detalle": {"ok": True}}],
            columns=columns(id="integer", etiquetas="array", detalle="object"),
        )
        self.sql("UPDATE datasets SET deleted_at = now() WHERE id = %s", self.dataset("borrado"))
        self.sql(
            "INSERT INTO lakehouse_read_flags (port, mode) VALUES ('datasets.browse', 'iceberg'),"
            " ('export.stream', 'off'), ('graph.explorer.*', 'shadow');"
            " INSERT INTO lakehouse_write_flags (port, mode) VALUES ('ingest.upload', 'dual')"
        )
        return self

    def sql(self, statement, *params):
        """As the project's owner."""
        with psycopg.connect(self.url, autocommit=True) as session:
            cursor = session.execute(statement, params or None)
            return cursor.fetchall() if cursor.description else None

    def warehouse(self, name, prefix):
        warehouse = self.catalog.create_warehouse(name, prefix)
        self.catalog.grant(warehouse.id, "carbon")
        return warehouse

    def tenant(self, slug, warehouse=None):
        [(workspace, project)] = self.sql(
            "WITH w AS (INSERT INTO workspaces (name, slug, owner_id) VALUES (%s, %s, %s)"
            "   RETURNING *),"
            " c AS (INSERT INTO catalogs (workspace_id, name) SELECT id, 'main' FROM w"
            "   RETURNING *),"
            " s AS (INSERT INTO schemas (catalog_id, name) SELECT id, 'default' FROM c)"
            " INSERT INTO projects (workspace_id, name, created_by)"
            " SELECT id, 'Datos', owner_id FROM w RETURNING workspace_id, id",
            *(slug.title(), slug, self.user),
        )
        self.tenants[slug] = workspace, project, warehouse or self.shared
        if warehouse:
            self.sql(
                "INSERT INTO tenant_warehouses VALUES (%s, %s, %s, %s)",
                *(workspace, warehouse.id, warehouse.name, warehouse.key_prefix),
            )

    def dataset(
        self, name, rows=(), *, in_iceberg=None, metadata=None, columns=COLUMNS, tenant="norte"
    ):
        """With one committed transaction, which has that metadata."""
        id_, txn, project = uuid4(), uuid4(), self.tenants[tenant][1]
        self.sql(
            "WITH f AS (INSERT INTO project_files (project_id, name, type, created_by)"
            "   VALUES (%s, %s, 'dataset', %s) RETURNING *),"
            " d AS (INSERT INTO datasets"
            "   (id, project_id, file_id, name, schema, row_count, created_by)"
            "   SELECT %s, project_id, id, name, %s, %s, created_by FROM f RETURNING *),"
            " t AS (INSERT INTO dataset_transactions"
            "   (id, dataset_id, transaction_type, status, committed_at, metadata)"
            "   SELECT %s, id, 'SNAPSHOT', 'COMMITTED', now(), %s FROM d RETURNING *)"
            " INSERT INTO dataset_rows (dataset_id, transaction_id, row_index, data)"
            " SELECT dataset_id, id, n - 1, row"
            " FROM t, jsonb_array_elements(%s::jsonb) WITH ORDINALITY AS given (row, n)",
            *(project, name, self.user, id_, json.dumps(columns), len(in_iceberg or rows)),
            *(txn, json.dumps(metadata or {"source": "upload"}), json.dumps(list(rows))),
        )
        if in_iceberg is not None:
            ref = self.ref(id_, tenant)
            self.table(ref, in_iceberg)
            self.sql(
                "UPDATE datasets SET iceberg_namespace = %s WHERE id = %s", *ref.namespace, id_
            )
            self.sql(
                "INSERT INTO iceberg_sync_log (dataset_id, transaction_id, status, has_identity,"
                " completed_at) VALUES (%s, %s, 'succeeded', true, now())",
                *(id_, txn),
            )
        self.ids[name] = id_
        return id_

    def ref(self, dataset_id, tenant="norte"):
        """Where the application's own readers look."""
        workspace, _, warehouse = self.tenants[tenant]
        name = f"ds_{str(dataset_id).replace('-', '_')}"
        return TableRef(warehouse.id, (f"ws_{workspace.hex}",), name)

    def table(self, ref, rows):
        loaded = self.catalog.create_table(ref, table_definition(SHAPE, {}))
        IcebergTable(self.catalog, loaded).append(from_records(rows, SHAPE).to_reader(), {})

    def check(self, mapping=None, **options):
        return check(address_of(self.url), mapping, **options)

    def mapping(self):
        """The one that the check suggests, with the one line that it asks for."""
        return f'created_by = "{self.carbon_user}"\n{self.check(writes=False).mapping}'

    def command(self, action, *arguments, mapping):
        (file := self.folder / "mapping.toml").write_text(mapping)
        return carbon("estate", action, *arguments, "--mapping", str(file))

    def admit(self, mode, mapping):
        """Runs what `carbon estate sql` prints, and no other SQL."""
        printed = self.command("sql", mode, "--database-url", self.url, mapping=mapping)
        self.sql(with_password(printed))

    def attach(self, mapping):
        return self.command("attach", "--mode=govern", mapping=mapping)

    def govern(self, mapping=None):
        """Returns an `Estate`, before P0, whose `app` holds every privilege on every tenant."""
        mapping = mapping or self.mapping()
        self.admit("govern", mapping)
        point_carbon_at(NAME="theirs", USER="carbon_governor", PASSWORD=PASSWORD)
        self.attached = self.attach(mapping)
        return staff(*Workspace.objects.order_by("slug"))

    def observe(self, mapping=None):
        mapping = mapping or self.mapping()
        self.admit("observe", mapping)
        point_carbon_at_an_observers_database()
        options = ("--mode=observe", "--database-url", url("carbon_observer", "theirs"))
        self.attached = self.command("attach", *options, mapping=mapping)
        return staff(*Workspace.objects.order_by("slug"))


@pytest.fixture
def supabase(planes, tmp_path):
    with leaving_nothing("anon", "authenticated", "service_role", OWNER):
        yield Supabase(tmp_path).seed()
