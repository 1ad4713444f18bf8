"""What the database, the catalogs and the bucket hold, read with none of the decisions' code.

A fact is keyed by its aspect, and then the names of what it is about.
"""

from pyiceberg.table import StaticTable

from governance.access.restrictions import restriction_on
from governance.models import Dataset
from governance.refusals import Exposed
from storage.catalog import open_each_catalog
from storage.objects import open_store
from tests.support import planes
from tests.support.estate import sql

LIVE = "JOIN datasets d ON d.id = dataset_id AND d.status = 'active'"
OF_TENANT = "FROM tenant_warehouses t JOIN workspaces w ON w.id = t.workspace_id"
FLAGS = """SELECT coalesce(d.name, 'every'), coalesce(port, 'every'), mode FROM lakehouse_{}_flags
           LEFT JOIN datasets d ON d.id = dataset_id"""
LATEST = """SELECT id FROM dataset_transactions t WHERE dataset_id = d.id AND status = 'committed'
            ORDER BY committed_at DESC LIMIT 1"""
QUERIES = {
    "phase": "SELECT phase FROM governance_installation",
    "role": "SELECT name, coalesce(nullif(role, ''), 'none') FROM governance_principal",
    "tokens": """SELECT p.name, count(*) FROM governance_apitoken JOIN governance_principal p
                 ON p.id = principal_id WHERE revoked_at IS NULL GROUP BY 1""",
    "policy": """SELECT name, (tag, dataset_id, "column", mask, filter, ARRAY(
                     SELECT principal_id FROM governance_policy_exempt WHERE policy_id = p.id
                 ))::text FROM governance_policy p""",
    "tags": "SELECT name, count(*) FROM governance_tag GROUP BY 1",
    "member": """SELECT p.name, count(*) FROM governance_principal_groups
                 JOIN governance_principal p ON p.id = from_principal_id GROUP BY 1""",
    "permit": """SELECT p.name, count(*) FROM governance_secretpermit
                 JOIN governance_principal p ON p.id = owner_id GROUP BY 1""",
    "restores": "SELECT count(*) FROM governance_restore WHERE settled_at IS NULL",
    "port": "SELECT name, (strict, description)::text FROM governance_port",
    "share": "SELECT name, column_share || '%' FROM governance_port",
    "canary": "SELECT port, moves FROM governance_canary WHERE state = 'running'",
    "read flag": FLAGS.format("read"),
    "write flag": FLAGS.format("write"),
    "moved by a canary": f"SELECT d.name, port, true FROM governance_movedmirror {LIVE}",
    "dataset": """SELECT name, (id, project_id, schema_id, kind, tier, metadata)::text FROM datasets
                  WHERE status = 'active'""",
    "substrate": "SELECT name, storage_backend FROM datasets WHERE status = 'active'",
    "columns": "SELECT name, schema FROM datasets WHERE status = 'active'",
    "sealed": f"""SELECT DISTINCT ON (d.name) d.name, t.metadata ? 'sink'
                  FROM dataset_transactions t {LIVE}
                  WHERE t.metadata ? 'sink' OR t.metadata->>'operation' = 'demote'
                  ORDER BY d.name, committed_at DESC""",
    "caught up": f"""SELECT name, true FROM datasets d WHERE status = 'active' AND ({LATEST}) IN
                     (SELECT transaction_id FROM iceberg_sync_log WHERE status = 'succeeded')""",
    "pending syncs": f"""SELECT d.name, count(*) FROM iceberg_sync_log s {LIVE}
                         WHERE s.status = 'pending' GROUP BY 1""",
    "postgres rows": f"""SELECT d.name, array_agg(data::text ORDER BY data::text) FROM dataset_rows
                         {LIVE} GROUP BY 1""",
    "quarantined rows": f"SELECT d.name, count(*) FROM governance_quarantinedrow {LIVE} GROUP BY 1",
    "engine": f"SELECT d.name, engine FROM governance_enginechoice {LIVE}",
    "registry": f"SELECT slug, key_prefix {OF_TENANT}",
    "registered warehouse": f"SELECT warehouse_name, warehouse_id {OF_TENANT}",
    "dedicated": f"SELECT slug, CASE WHEN dedicated_storage THEN 'on' ELSE 'off' END {OF_TENANT}",
    "births": """SELECT slug, true FROM governance_relocatedtenant
                 JOIN workspaces ON id = workspace_id""",
}
# Carbon's records of what happened, and of what it has seen. No preview lists them.
RECORDS = """
    auditrecord decision notice delivery census censuspart finding findingchange usage measurement
    manifest rowcheck tablelisting heartbeat observation replay estatemessage stamp mirror birth
    erasure withheldfilter purgedobject formerlocation binding syncrequest
    coverage coveredcolumn hashkey trackedcolumn writer savedcolumn
"""


class Planes:
    def __init__(self, estate):
        self.estate = estate
        self.folders = {}  # Each place where a table has been, with that table's name.

    def facts(self):
        found = {
            (aspect, *names): value
            for aspect, query in QUERIES.items()
            for *names, value in sql(query)
            if value
        }
        return found | self._other_tables() | self._catalogs() | self._bucket() | self._reads()

    def _other_tables(self):
        """Whatever else the database holds, so that no change can go unseen."""
        records = [f"governance_{name}" for name in RECORDS.split()]
        known = {*records, "django_session", *" ".join(QUERIES.values()).split()}
        tables = [table for (table,) in sql(planes.TABLES)]
        others = [t for t in tables if t.split(".")[1] not in known and ".catalog_" not in t]
        return {(table,): digest for table, digest in planes.digests(others).items()}

    def _catalogs(self):
        bound = dict(sql(f"SELECT table_uuid, d.name FROM governance_binding {LIVE}"))
        found = {}
        for catalog in open_each_catalog():
            sort = type(catalog).__name__
            for warehouse in catalog.warehouses():
                name = warehouse.name
                found["warehouse", name] = (
                    *found.get(("warehouse", name), ()),
                    warehouse.key_prefix,
                )
                if grantees := catalog.grantees(warehouse.id):
                    found["grants", name] = grantees
                for table in catalog.tables(warehouse.id):
                    called = bound.get(table.uuid, table.ref.name)
                    self.folders[f"{table.location}/"] = called
                    found["table", called] = table.uuid
                    found["place", called] = (sort, name)
                    found["properties", called] = table.metadata.get("properties") or {}
                    found["iceberg rows", called] = _rows(table)
        return found

    def _bucket(self):
        found = {}
        for key, etag in planes.listing().items():
            location = open_store().location(key)
            table = next((n for at, n in self.folders.items() if location.startswith(at)), None)
            if table or key.startswith("_quarantine/"):
                fact = ("files", table) if table else ("quarantined objects",)
                found[fact] = found.get(fact, frozenset()) | {(key, etag)}
            else:
                found["object", location] = etag
        return found

    def _reads(self):
        """Where a real read through each port is served from."""
        found = {}
        for dataset in Dataset.objects.tables():
            if restriction := restriction_on(dataset, self.estate.app):
                found["hidden", "east-app", dataset.name] = restriction.masks, restriction.filters
            for (port,) in sql("SELECT name FROM governance_port"):
                try:
                    read = self.estate.open(dataset, port).read(limit=1)
                except Exposed:
                    found["exposed", dataset.name, port] = True
                else:
                    found["served", dataset.name, port] = read.served_from
        return found


def _rows(table):
    properties = open_store().file_io_properties()
    try:
        rows = StaticTable.from_metadata(table.metadata_location, properties).scan().to_arrow()
    except OSError:
        return "unreadable"
    return sorted(map(str, rows.to_pylist()))
