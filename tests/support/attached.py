"""An owner with a database of their own making, and a Carbon that can be pointed at it.

The built-in catalog stays in the run's usual database, as an outside catalog would stay put.
"""

import io
import json
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest
from django.core.management import call_command
from django.db import connections

from carbon.local import binaries
from governance.access.grants import grant
from governance.access.principals import create_first_owners, create_principal
from governance.estate import attachment
from governance.estate.attach.introspection import address_of
from governance.estate.attach.report import printed_sql
from governance.models import Principal, Privilege, Workspace
from storage import interlock
from storage.catalog import TableRef, open_catalog_as_admin
from storage.rows.codec import from_records
from storage.tables.table import IcebergTable, table_definition
from tests.support.estate import SHAPE, Estate
from tests.support.servers import postgres

ROOT = Path(__file__).parents[2]
FILES = ROOT / "tests/governance/estate"
MAPPING = (FILES / "mapping.toml").read_text()
PASSWORD = "s3cret-of-the-owner"
TENANT = "acme-air-acacacac"
OLD_NAMESPACE = "ws_acacacac_0000_4000_8000_000000000001"
COLUMNS = [{"name": "id", "type": "bigint"}, {"name": "tail", "type": "text", "width": 120}]
SEALED = {"write": {"target": "lake_native"}}


def guide(heading):
    """The SQL that docs/how-to/observe-an-estate.md gives."""
    text = (ROOT / "docs/how-to/observe-an-estate.md").read_text()
    return re.search(rf"```sql\n-- {heading}\n(.*?)```", text, re.S)[1]


def url(role, database):
    return f"postgresql://{role}:{PASSWORD}@127.0.0.1:{postgres.port}/{database}"


def with_password(sql):
    """In place of the random one."""
    return re.sub(r"PASSWORD '\w+'", f"PASSWORD '{PASSWORD}'", sql)


def run(database, statement, *params):
    """As the superuser."""
    with psycopg.connect(
        postgres.url(database), autocommit=True, options="-c search_path=app,public"
    ) as session:
        cursor = session.execute(statement, params or None)
        return cursor.fetchall() if cursor.description else None


def carbon(*arguments):
    output = io.StringIO()
    call_command(*arguments, stdout=output)
    return output.getvalue()


def point_carbon_at(**database):
    attachment._modes.clear()
    interlock.engage(None)
    for alias in ("default", "journal"):
        connections[alias].close()
        connections[alias].close_pool()
        connections[alias].settings_dict.update(database)


def point_carbon_at_an_observers_database():
    run("postgres", f"CREATE ROLE carbon_own LOGIN PASSWORD '{PASSWORD}'")
    run("postgres", "CREATE DATABASE observer OWNER carbon_own")
    run("observer", guide("observer's own database"))
    point_carbon_at(NAME="observer", USER="carbon_own", PASSWORD=PASSWORD)


class Owner:
    observer_url = url("carbon_observer", "theirs")

    def __init__(self, folder):
        self.folder = folder
        run("postgres", "CREATE DATABASE theirs")
        self.sql((FILES / "owner.sql").read_text())
        self.admit("observe")
        self.catalog = open_catalog_as_admin()
        self.shared = self.catalog.create_warehouse("lakehouse", "warehouse/")
        self.catalog.grant(self.shared.id, "carbon")

    def sql(self, statement, *params):
        return run("theirs", statement, *params)

    def admit(self, mode):
        """Makes Carbon's role by the SQL that the check prints."""
        sql = printed_sql(address_of(postgres.url("theirs")), MAPPING)[mode]
        self.sql(with_password("\n".join(sql)))

    def dump(self, *options):
        command = [binaries.install() / "pg_dump", "--restrict-key=k", *options]
        return subprocess.check_output([*command, postgres.url("theirs")], text=True)

    def dataset(self, name, rows=(), *, columns=COLUMNS, meta=None, seal=None, sync="ok"):
        [(id_,)] = self.sql(
            "INSERT INTO data_sets (project_id, title, columns, meta, created_by)"
            " SELECT id, %s, %s, %s, 'app' FROM projects RETURNING id",
            *(name, json.dumps(columns), json.dumps(meta or {})),
        )
        txn = uuid4()
        self.sql(
            "WITH txn AS (INSERT INTO dataset_txns VALUES (%s, %s, 'done', now(), %s) RETURNING *),"
            " rows AS (INSERT INTO dataset_rows (dataset_id, txn_id, row_data, note)"
            "   SELECT dataset_id, id, jsonb_array_elements(%s::jsonb), 'theirs' FROM txn)"
            " INSERT INTO iceberg_sync_log"
            " (dataset_id, txn_id, status, has_row_identity, created_at)"
            " SELECT dataset_id, id, %s, true, now() - interval '2 days' FROM txn",
            *(txn, id_, json.dumps(seal), json.dumps(list(rows)), sync),
        )
        return id_

    def table(self, identifier, rows, warehouse=None):
        *namespace, name = identifier.split(".")
        ref = TableRef((warehouse or self.shared).id, tuple(namespace), name)
        table = IcebergTable(
            self.catalog, self.catalog.create_table(ref, table_definition(SHAPE, {}))
        )
        table.append(from_records(rows, SHAPE).to_reader(), {})
        return table.loaded

    def attach(self, mode, *options, mapping=MAPPING):
        (self.folder / "mapping.toml").write_text(mapping)
        file = str(self.folder / "mapping.toml")
        return carbon("estate", "attach", "--mapping", file, "--mode", mode, *options)

    def observe(self, **options):
        point_carbon_at_an_observers_database()
        return self.attach("observe", "--database-url", self.observer_url, **options)

    def admit_governor(self):
        self.admit("govern")
        point_carbon_at(NAME="theirs", USER="carbon_governor", PASSWORD=PASSWORD)

    def staff(self):
        return staff(Workspace.objects.get())


def staff(*tenants):
    """An `Estate`, so that the helpers for decisions and the API serve here too."""
    owner, second = create_first_owners({"owner": "", "second-owner": ""})
    people = [create_principal(r, "person", role=r, actor=owner) for r in ("operator", "viewer")]
    app = create_principal("app", Principal.Kind.SERVICE, actor=owner)
    for tenant in tenants:
        grant(app, Privilege, tenant, actor=owner)
    return Estate(owner, second, *people, tenants[0], tenants[-1], app, app)


@contextmanager
def leaving_nothing(*roles):
    """Points Carbon back at its usual database, and drops the owner's with its roles."""
    usual = {key: connections["default"].settings_dict[key] for key in ("NAME", "USER", "PASSWORD")}
    try:
        yield
    finally:
        point_carbon_at(**usual)
        for database in ("theirs", "observer"):
            run("postgres", f"DROP DATABASE IF EXISTS {database} WITH (FORCE)")
        for role in ("carbon_observer", "carbon_governor", "carbon_own", *roles):
            run("postgres", f"DROP ROLE IF EXISTS {role}")


@pytest.fixture
def owner(planes, tmp_path):
    with leaving_nothing():
        yield Owner(tmp_path)
