from tests.governance.iceberg_rest.engine import SCHEMA

VERSION = {
    "version-id": 1,
    "timestamp-ms": 1,
    "schema-id": 0,
    "summary": {},
    "default-namespace": ["default"],
    "representations": [{"type": "sql", "sql": "SELECT 1", "dialect": "spark"}],
}


def version(sql, dialect="spark", **more):
    return VERSION | {"representations": [{"type": "sql", "sql": sql, "dialect": dialect}]} | more


def create_view(engine, sql, name="report", dialect="spark", **more):
    body = {"name": name, "schema": SCHEMA, "view-version": version(sql, dialect, **more)}
    return engine.send("POST", "namespaces/default/views", body)


def replace_view(engine, sql, name="report", dialect="spark"):
    updates = [
        {"action": "add-view-version", "view-version": version(sql, dialect)},
        {"action": "set-current-view-version", "view-version-id": -1},
    ]
    return engine.send("POST", f"namespaces/default/views/{name}", {"updates": updates})
