"""Tries each kind of write that Carbon makes on the owner's tables, and rolls it back."""

from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import psycopg

from governance.estate.attach.expected import EVENTS, FLAGS
from governance.estate.attach.fit import Fit, Note
from governance.estate.attach.views import Views
from governance.estate.attachment import user_refusal
from governance.models import SEAL, ReadMode, WriteMode
from storage.messages import _

DISCARDED = _("A trigger or a rule changed or discarded the write.")

_IDS = ("workspace", "project", "catalog", "schema", "file", "dataset", "write", "sync", "flag")
_SHAPE = '{"columns": [{"name": "id", "type": "long", "required": true}], "identity": ["id"]}'

_PLACE = """
    SELECT p.workspace_id, p.id, c.id, s.id FROM carbon.projects p
    JOIN carbon.catalogs c ON c.workspace_id = p.workspace_id
    JOIN carbon.schemas s ON s.catalog_id = c.id LIMIT 1
"""
_USER = """
    SELECT coalesce(
        (SELECT created_by FROM carbon.datasets WHERE created_by IS NOT NULL LIMIT 1),
        (SELECT created_by FROM carbon.projects WHERE created_by IS NOT NULL LIMIT 1),
        (SELECT created_by FROM carbon.workspaces WHERE created_by IS NOT NULL LIMIT 1)
    )
"""
_TENANT = """
    INSERT INTO carbon.workspaces (id, slug, name, created_by)
    VALUES (%(workspace)s, %(name)s, %(name)s, %(user)s);
    INSERT INTO carbon.projects (id, workspace_id, name, created_by)
    VALUES (%(project)s, %(workspace)s, 'Default', %(user)s);
    INSERT INTO carbon.catalogs (id, workspace_id, name, is_default, created_by)
    VALUES (%(catalog)s, %(workspace)s, 'main', true, %(user)s);
    INSERT INTO carbon.schemas (id, catalog_id, name, is_default, created_by)
    VALUES (%(schema)s, %(catalog)s, 'default', true, %(user)s)
"""
_REGISTRY = """
    INSERT INTO carbon.tenant_warehouses
        (id, workspace_id, warehouse_id, warehouse_name, key_prefix, dedicated_storage)
    VALUES (%(flag)s, %(workspace)s, %(flag)s, %(name)s, %(name)s || '/', false);
    UPDATE carbon.tenant_warehouses SET dedicated_storage = true WHERE workspace_id = %(workspace)s
"""
_SATELLITE = """
    INSERT INTO carbon.project_files (id, project_id, name, kind, metadata, created_by)
    VALUES (%(file)s, %(home_project)s, %(name)s, 'dataset', '{}', %(user)s);
"""
_SET = "UPDATE carbon.datasets SET {} WHERE id = %(dataset)s;"
_IS = "SELECT {} FROM carbon.datasets WHERE id = %(dataset)s"
_ROWS = "FROM carbon.dataset_rows WHERE dataset_id = %(dataset)s"
_INSERT_ROWS = """
    INSERT INTO carbon.dataset_rows (dataset_id, transaction_id, data)
    VALUES (%(dataset)s, %(write)s, '{"id": 1}'), (%(dataset)s, %(write)s, '{"id": 2}');
"""
_SYNC = """
    INSERT INTO carbon.iceberg_sync_log (id, dataset_id, transaction_id, status)
    VALUES (%(sync)s, %(dataset)s, %(write)s, 'pending');
    UPDATE carbon.iceberg_sync_log SET status = 'failed', error = 'A trial.', finished_at = now()
    WHERE id = %(sync)s;
    DELETE FROM carbon.iceberg_sync_log WHERE id = %(sync)s;
    INSERT INTO carbon.iceberg_sync_log
        (id, dataset_id, transaction_id, status, has_identity, finished_at)
    VALUES (%(sync)s, %(dataset)s, %(write)s, 'succeeded', true, now())
"""
_SEAL = f"""
    INSERT INTO carbon.dataset_transactions (id, dataset_id, status, committed_at, metadata)
    VALUES (%(write)s, %(dataset)s, 'committed', now(),
            '{{"sink": "{SEAL}", "operation": "append"}}');
"""
_EVENT = """
    INSERT INTO carbon.access_events
        (id, principal, workspace_id, dataset_id, action, privilege, outcome, location, detail)
    SELECT gen_random_uuid(), 'carbon', %(home_workspace)s, %(dataset)s, 'credential',
           'TABLE_READ_DATA', outcome, '', '{}'
    FROM unnest('{granted,refused}'::text[]) outcome
"""


@dataclass(frozen=True)
class Trial:
    name: str
    statements: str
    # The trial whose rows it works on.
    after: "Trial | None" = None
    # A query that is true if the write took effect.
    proof: str = "SELECT true"


@dataclass
class Trials:
    passed: list[str] = field(default_factory=list)
    refused: list[Note] = field(default_factory=list)
    # Those that need a write which was refused.
    untried: list[str] = field(default_factory=list)


def try_writes(views: Views, fit: Fit, *, admits_iceberg: bool) -> Trials:
    """Runs every trial in the caller's transaction, and leaves that as it was."""
    params: dict[str, Any] = {name: uuid4() for name in _IDS}
    place = views.execute(_PLACE).fetchone()
    for name, value in zip(_IDS[:4], place or [params[each] for each in _IDS[:4]], strict=True):
        params[f"home_{name}"] = value
    # Without a user in the mapping, a birth that names one of the application's is tried.
    [(user,)] = views.execute(_USER) if fit.mapping.created_by is None else [(None,)]
    params |= {"name": f"carbon-trial-{uuid4().hex[:6]}", "user": user, "shape": _SHAPE}
    params |= dict(zip(FLAGS, _ports(fit), strict=True))

    results = Trials()
    for trial in _trials(fit, has_place=place is not None, admits_iceberg=admits_iceberg):
        if trial.after and trial.after.name not in results.passed:
            results.untried.append(trial.name)
        elif refusal := _refusal(views, trial, params):
            results.refused.append(Note(trial.name, refusal))
        else:
            results.passed.append(trial.name)
    return results


def _ports(fit: Fit) -> list[str]:
    """Picks a port for read flags and one for write flags: the application may allow only some."""
    ports, write_ports = fit.mapping.ports, fit.mapping.write_ports
    return [[*ports, "carbon-trial"][0], [*write_ports, *ports, "carbon-trial"][0]]


def _trials(fit: Fit, *, has_place: bool, admits_iceberg: bool) -> list[Trial]:
    tenant = Trial("new tenant", _TENANT)
    home = None if has_place else tenant
    satellite = _SATELLITE if "project_files" in fit.matches else ""

    def born(name: str, kind: str, substrate: str, shape: str, definition: str = "NULL") -> Trial:
        in_iceberg = substrate == "iceberg"
        insert = f"""
            INSERT INTO carbon.datasets (
                id, project_id, file_id, schema_id, name, kind, storage_backend, schema,
                view_definition, metadata, created_by, iceberg_namespace, iceberg_table
            ) VALUES (
                %(dataset)s, %(home_project)s, {"%(file)s" if satellite else "NULL"},
                %(home_schema)s, %(name)s, '{kind}', '{substrate}', {shape}, {definition}, '{{}}',
                %(user)s, {"'datasets', 'trial'" if in_iceberg else "NULL, NULL"}
            );
        """
        proof = _IS.format(f"(kind, storage_backend) = ('{kind}', '{substrate}')")
        return Trial(name, satellite + insert, home, proof)

    birth = born("birth", "table", "postgres", "%(shape)s")
    append = Trial("append", _write("append", _INSERT_ROWS), birth, f"SELECT count(*) = 2 {_ROWS}")
    upsert = (
        f"{_INSERT_ROWS} UPDATE carbon.dataset_rows SET data = data || '{{\"id\": 3}}'"
        " WHERE dataset_id = %(dataset)s AND data -> 'id' = '2';"
    )
    is_updated = f"SELECT max(data ->> 'id') = '3' {_ROWS}"
    delete, is_empty = f"{_INSERT_ROWS} DELETE {_ROWS};", f"SELECT count(*) = 0 {_ROWS}"
    drop = Trial("drop", _SET.format("status = 'deleted'"), birth, _IS.format("status = 'deleted'"))
    trials = [
        tenant,
        Trial("registry row", _REGISTRY, tenant),
        birth,
        born("birth of a view", "view", "postgres", "NULL", "'SELECT 1'"),
        born("birth of a volume", "volume", "s3", "NULL"),
        append,
        Trial("upsert", _write("upsert", upsert), birth, is_updated),
        Trial("delete", _write("delete", delete), birth, is_empty),
        Trial("replace", _write("replace", delete), birth, is_empty),
        Trial("rename", _SET.format("name = name || '-2'"), birth, _IS.format("name ~ '-2$'")),
        drop,
        Trial("undrop", _SET.format("status = 'active'"), drop, _IS.format("status <> 'deleted'")),
        Trial("sync log", _SYNC, append),
        Trial("read flags", _flags(FLAGS[0], ReadMode.values), birth),
        Trial("write flags", _flags(FLAGS[1], WriteMode.values), birth),
    ]
    if EVENTS in fit.matches:
        trials.append(Trial("access events", _EVENT, birth))
    if admits_iceberg:
        native = born("birth on Iceberg", "table", "iceberg", "%(shape)s")
        stamp = _SET.format("iceberg_namespace = 'datasets', iceberg_table = 'trial'")
        stamp += _SET.format("storage_backend = 'iceberg'")
        trials += [
            native,
            Trial("sealed write", _SEAL + _SET.format("row_count = 1, size_bytes = 1"), native),
            Trial("stamp", stamp, birth, _IS.format("storage_backend = 'iceberg'")),
        ]
    return trials


def _write(operation: str, changes: str) -> str:
    """Builds a write as the door makes it: the transaction is committed after its rows."""
    return f"""
        INSERT INTO carbon.dataset_transactions (id, dataset_id, status, metadata)
        VALUES (%(write)s, %(dataset)s, 'open', '{{"operation": "{operation}"}}');
        {changes}
        UPDATE carbon.dataset_transactions SET status = 'committed', committed_at = now()
        WHERE id = %(write)s;
        {_SET.format("row_count = 2")}
    """


def _flags(table: str, modes: list[str]) -> str:
    """Builds statements that set each mode for a dataset, a port, both and neither."""
    statements = []
    for port in (f"%({table})s::text", "NULL::text"):
        for dataset in ("%(dataset)s::uuid", "NULL::uuid"):
            where = f"WHERE (port, dataset_id) IS NOT DISTINCT FROM ({port}, {dataset})"
            statements += [
                f"DELETE FROM carbon.{table} {where}",
                f"INSERT INTO carbon.{table} (id, port, dataset_id, mode)"
                f" VALUES (gen_random_uuid(), {port}, {dataset}, 'off')",
                *(f"UPDATE carbon.{table} SET mode = '{mode}' {where}" for mode in modes),
            ]
    return ";\n".join(statements)


def _refusal(views: Views, trial: Trial, params: dict[str, Any]) -> str | None:
    try:
        with views.session.transaction(force_rollback=True):
            _run(views, trial, params)
            views.execute("SET CONSTRAINTS ALL IMMEDIATE")  # As a commit would.
            took_effect = views.execute(trial.proof, params).fetchone() == (True,)
    except psycopg.Error as error:
        if error.sqlstate is None:  # The connection, and not the write.
            raise
        return _explained(error)
    return None if took_effect else DISCARDED


def _run(views: Views, trial: Trial, params: dict[str, Any]) -> None:
    if trial.after:
        _run(views, trial.after, params)
    views.execute(trial.statements, params)


def _explained(error: psycopg.Error) -> str:
    if refusal := user_refusal(error):
        return refusal.detail
    says = _("The database said: {error}.")
    if isinstance(error, psycopg.errors.NotNullViolation):
        says = _("The database said: {error}. Give that column a default, or a value in `fill`.")
    elif isinstance(error, psycopg.errors.InsufficientPrivilege):
        says = _("The database said: {error}. Grant this role what the table's triggers need.")
    return says.format(error=error.diag.message_primary)
