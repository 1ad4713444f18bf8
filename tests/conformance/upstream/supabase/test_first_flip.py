"""An owner takes a Supabase project from a first look to an approved flip, by docs/how-to.

The tables are in Apache's RESTCatalogServer, or in a real Lakekeeper if the environment names one
(docs/contributing/tests.md). Carbon's connections to the project all pass through a pooler.
"""

import json
import re
from collections import Counter
from uuid import UUID

import psycopg
import pytest
from psycopg.rows import dict_row

from tests.conformance.upstream.supabase.application import application
from tests.conformance.upstream.supabase.estate import (
    STRANDED,
    VALUES,
    OnApachesServer,
    OnLakekeeper,
)
from tests.conformance.upstream.supabase.owner import Terminal, after, commands
from tests.storage.catalog.upstream.real import lakekeeper, setting  # noqa: F401
from tests.support.attached import PASSWORD, leaving_nothing
from tests.support.pooler import SESSIONS, pooler
from tests.support.rest import eventually
from tests.support.servers import minio
from tests.support.supabase import OWNER, ROWS, TEMPLATE

PORT = "export.stream"  # In mode `off`, so it sends every native to PostgreSQL.
NATIVES = ("rutas", "tarifas", "ventas")
EXPOSED = {"refused": [409, "exposed"]}
COLUMNS = [{"name": "id", "type": "long", "required": True}, {"name": "nombre", "type": "string"}]
WRITTEN = [{"id": 2, "nombre": "Lugo"}, {"id": 3, "nombre": "Vigo"}]
SYNCED = """
    SELECT t.id IN (SELECT transaction_id FROM iceberg_sync_log WHERE status = 'succeeded')
    FROM dataset_transactions t WHERE dataset_id = %s ORDER BY committed_at DESC LIMIT 1
"""


@pytest.fixture
def project(request, planes, tmp_path):
    with leaving_nothing("anon", "authenticated", "service_role", OWNER):
        if setting("URL"):
            config = request.getfixturevalue("lakekeeper").config()
            provider = {name: setting(name.upper()) for name in ("client", "issuer", "audience")}
            yield OnLakekeeper(tmp_path, config, **provider).seed()
        else:
            yield OnApachesServer(tmp_path, request.getfixturevalue("outside")).seed()


def test_an_owner_goes_from_a_first_look_to_an_approved_flip(project, typescript_client, tmp_path):
    with pooler({OWNER: PASSWORD}) as front:
        terminal = Terminal(tmp_path, front)
        look(terminal, project)
        observers_census = observe(terminal, project)
        with terminal.up(commands("**5. Start Carbon.**")[-1]) as owner:
            assert owner(f"/censuses/{observers_census['id']}") == observers_census
            login = project.sign_on or {"CARBON_TOKEN": owner.service("app").token}
            settings = {"CARBON_URL": owner.url, **login}
            with application(typescript_client, tmp_path / "app", settings) as app:
                operator = owner.service("platform")
                connect(owner, app, project)
                read_every_dataset(app, project)
                enter_p0_and_write(owner, operator, app, project)
                enter_p1_to_p3(owner, operator, project)
                flip(owner, operator, app, project, terminal)
                assert app("errors") == []
        assert front.refusals == 0


def look(terminal, project):
    own = project.settings | minio.settings | {"CARBON_VENDING": "sts"}
    for line in commands("**1. Name the database"):
        terminal.export(line, **own)
    terminal.environment |= own | {"CARBON_DATABASE_CONNECTIONS": str(SESSIONS)}

    [check] = commands("**2. Check them")
    said = terminal.run(check, status=1)  # Its column does not admit `iceberg` yet.
    assert "It can be attached now" in said
    assert "found their Iceberg table: 5 of 5" in said
    assert "can be read: 7 of 8" in said
    assert re.search(r"cannot be read:\n  medidas", said)

    mapping = terminal.folder / "mapping.toml"
    assert TEMPLATE in mapping.read_text()
    user = f'created_by = "{project.carbon_user}"'
    mapping.write_text(re.sub(r"# created_by = .*", user, mapping.read_text()))


def observe(terminal, project):
    """Ends with the observer's history brought to the governor. Returns its first census."""
    *make_role, up = commands("# Observe an estate")
    for line in make_role:
        terminal.run(line)
    terminal.learn_password("observe.sql")

    with terminal.up(up) as owner:
        census = owner("/censuses")["results"][-1]
        assert census["state"] == "complete"
        assert serious(owner.findings()) == {
            *(("substrate-divergence", name) for name in NATIVES),
            *exposed_pairs(NATIVES, PORT, "graph.explorer.*"),
            ("stranded-rows", "tarifas"),
            ("stored-misfit", "medidas"),
        }
        refused = owner.ask("/tenants", {"slug": "este", "name": "Este"})
        assert (refused.status_code, refused.json()["code"]) == (403, "observing")
        assert project.sql("SELECT to_regnamespace('carbon')") == [(None,)]

        for line in commands("**4. Give Carbon a role.**"):
            terminal.run(line)
        terminal.learn_password("govern.sql")
        said = terminal.run(after("**3. Read", r"`(carbon estate check [^`]+)`"))
        assert "It fits, and storage_backend admits iceberg." in said
        for line in commands("To govern afterwards"):
            observers = terminal.stack.local["database_url"]
            terminal.run(line.replace("OBSERVERS_DATABASE_URL", f"'{observers}'"))
    for line in commands("**5. Start Carbon.**")[:-1]:
        terminal.run(line)
    return census


def connect(owner, app, project):
    assert app("read", project.ids["clientes"]) == {"refused": [403, "forbidden"]}
    advice = after("# Connect your application", r"Give it a service(.*?)each tenant")
    for tenant in project.tenants:
        for privilege in re.findall(r"`(\w+)`", advice):
            grant = {"principal": project.sign_on.get("CLIENT_ID", "app"), "workspace": tenant}
            owner("/grants", grant | {"privilege": privilege})


def read_every_dataset(app, project):
    ids = project.ids
    assert {name: app("read", ids[name])["rows"] for name in VALUES} == VALUES
    assert {name: app("stream", ids[name]) for name in VALUES} == VALUES
    assert app("read", ids["medidas"]) == {"refused": [409, "stored-misfit"]}
    assert app("read", ids["borrado"]) == {"refused": [404, "not-found"]}
    for name in ("clientes", "socios", "ventas"):
        assert app("read", ids[name], "datasets.browse") == {"side": "iceberg", "rows": ROWS}
    assert app("read", ids["ventas"], PORT) == EXPOSED


def enter_p0_and_write(owner, operator, app, project):
    owner.decide(operator, "set-phase", **json.loads(after("| P0 |", r"`(\{.*?\})`")))

    for tenant, name, substrate in (
        ("norte", "pedidos", "iceberg"),
        ("sur", "envios", "iceberg"),
        ("norte", "stock", "postgres"),
    ):
        birth = {"workspace": tenant, "name": name, "storage_backend": substrate}
        birth |= {"columns": COLUMNS, "identity": ["id"], "created_by": project.user}
        born = project.ids[name] = UUID(app("create", birth)["id"])
        for how, rows in (("append", ROWS), ("upsert", WRITTEN), ("delete", {"keys": [{"id": 1}]})):
            assert "refused" not in app("write", born, "ingest.upload", how, rows)
        assert by_id(app("read", born)["rows"]) == WRITTEN
        eventually(lambda born=born: project.sql(SYNCED, born) == [(True,)])
        assert project.own_read(born, tenant) == WRITTEN
        assert project.sql("SELECT created_by FROM datasets WHERE id = %s", born) == [
            (project.user,)
        ]
    assert app("join", "norte", "A Coruña") == [[2, "Lugo"]]

    # Tables that the application made itself: a native, and a mirror with a column of its own.
    for name in ("ventas", "socios"):
        id_ = project.ids[name]
        assert "refused" not in app("write", id_, "ingest.upload", "append", [STRANDED])
        eventually(lambda id_=id_: project.sql(SYNCED, id_) == [(True,)])
        rows = project.own_read(id_, "norte")
        assert [{"id": row["id"], "nombre": row["nombre"]} for row in rows] == [*ROWS, STRANDED]
    assert len({row["__row_id"] for row in rows} - {None}) == 3


def enter_p1_to_p3(owner, operator, project):
    assert operator.finished("/censuses")["state"] == "complete"
    stamped = owner.decide(operator, "set-phase", phase="P1")
    assert stamped["preview"]["figures"] == {"to_stamp": 2, "held": 1}
    held = str(project.ids["tarifas"])
    owner.decide(operator, "declare-substrate", object=held, resolution="merge-rows")
    declared = project.sql("SELECT name FROM datasets WHERE storage_backend = 'iceberg'")
    assert {name for (name,) in declared} == {*NATIVES, "pedidos", "envios"}

    for phase in ("P2", "P3"):
        owner.decide(operator, "set-phase", phase=phase)
    assert owner("/phases")["current"] == "P3"


def flip(owner, operator, app, project, terminal):
    ids, port = project.ids, f"/ports/{PORT}"
    query = terminal.run(after("# Connect", r"`(carbon estate sql facts [^`]+)`"))
    assert app("route", PORT, facts(project, query, "ventas")) == EXPOSED
    assert app("read", ids["ventas"], PORT) == EXPOSED
    early = operator.propose("port-authority", port=PORT)
    assert owner.ask(f"/decisions/{early['id']}/approve", {}).json()["code"] == "guard-failed"
    operator(f"/decisions/{early['id']}/cancel", {})

    # More readers at once than there are connections.
    crowd = [ids[name] for name in ("ventas", "clientes", "lecturas", "eventos")] * 25
    assert Counter(app("crowd", crowd, PORT)) == {"exposed": 25, "postgres": 75}
    eventually(lambda: owner(port)["samples"] == 102)
    replay = operator.finished(f"{port}/replays")
    assert (replay["state"], replay["reads"], replay["errors"]) == ("partial", 101, 1)
    assert "refused" not in app("write", ids["medidas"], None, "replace", [{"id": 1}])

    owner.decide(operator, "port-authority", port=PORT)
    for _ in owner(port)["canary"]["steps"]:
        if owner(port)["canary"]["state"] == "running":
            assert operator.finished(f"{port}/replays")["state"] == "complete"
    eventually(lambda: owner(port)["canary"]["state"] != "running")
    assert (owner(port)["canary"]["state"], owner(port)["authority"]) == ("passed", "column")

    longer = [*ROWS, STRANDED]
    natives = {"ventas": longer, "tarifas": longer, "rutas": ROWS, "pedidos": WRITTEN}
    for name, rows in natives.items():
        answer = app("read", ids[name], PORT)
        assert (answer["side"], by_id(answer["rows"])) == ("iceberg", rows)
    assert app("read", ids["clientes"], PORT) == {"side": "postgres", "rows": ROWS}
    routed = app("route", PORT, facts(project, query, "ventas"))
    assert routed == {"substrate": "iceberg", "basis": "snapshot"}

    assert operator.finished("/censuses")["state"] == "complete"
    assert serious(owner.findings()) == exposed_pairs([*natives, "envios"], "graph.explorer.*")


def facts(project, query, name):
    with psycopg.connect(project.url, cursor_factory=psycopg.RawCursor, row_factory=dict_row) as db:
        return db.execute(query, [project.ids[name]]).fetchone()


def serious(findings):
    """Less those of every table that PyIceberg made."""
    return {each for each in findings if not each[0].startswith("undeclared-")}


def exposed_pairs(natives, *ports):
    return {("exposed-pair", f"{name} → {port}") for name in natives for port in ports}


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])
