"""The `postgres` engine runs under a role that has nothing else, or not at all."""

from secrets import token_hex

import pytest
from psycopg.conninfo import make_conninfo

from governance.models import EngineChoice
from governance.sql import postgres as engine
from tests.support.estate import refusal, sql
from tests.support.servers import postgres


@pytest.fixture
def role(tables, settings):
    """Made as the docs say, on Carbon's own database."""
    name, password = f"engine_{token_hex(4)}", token_hex(16)
    sql(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
    sql(f"ALTER ROLE {name} SET temp_file_limit = '2GB'")
    settings.SQL_POSTGRES_URL = make_conninfo(postgres.url(), user=name, password=password)
    yield name
    sql(f"DROP OWNED BY {name}; DROP ROLE {name}")


@pytest.mark.slow
def test_a_role_with_anything_more_is_refused(role, ask, rows):
    definer = "FUNCTION public.more() RETURNS int SECURITY DEFINER RETURN 1"
    for give, take, said in [
        ("ALTER ROLE {} SUPERUSER", "ALTER ROLE {} NOSUPERUSER", "SUPERUSER"),
        ("ALTER ROLE {} CREATEROLE", "ALTER ROLE {} NOCREATEROLE", "CREATEROLE"),
        ("GRANT pg_monitor TO {}", "REVOKE pg_monitor FROM {}", "ROLE pg_monitor"),
        ("GRANT SELECT (name) ON datasets TO {}", "DROP OWNED BY {}", "TABLE public.datasets"),
        ("GRANT SELECT ON datasets TO PUBLIC", "REVOKE ALL ON datasets FROM PUBLIC", "datasets"),
        ("GRANT CREATE ON SCHEMA public TO {}", "DROP OWNED BY {}", "CREATE ON SCHEMA public"),
        ("GRANT SET ON PARAMETER temp_file_limit TO {}", "DROP OWNED BY {}", "pg_parameter_acl"),
        (f"CREATE {definer}", "DROP FUNCTION public.more", "FUNCTION public.more"),
        ("ALTER ROLE {} RESET ALL", "ALTER ROLE {} SET temp_file_limit = '1GB'", "limit = -1"),
    ]:
        sql(give.format(role))
        try:
            response = ask("FROM old", engine="postgres")
        finally:
            sql(take.format(role))
        assert refusal(response) == (503, "engine-unavailable"), give
        assert said in response.json()["detail"].partition(" has: ")[2]
    assert rows("SELECT sum(id) FROM old", engine="postgres") == [[6]]

    sql(f"ALTER ROLE {role} NOLOGIN")
    assert refusal(ask("FROM old", engine="postgres")) == (503, "engine-unavailable")


def test_long_rows_are_fetched_by_their_bytes_and_a_cut_answer_ends_its_query(
    role, ask, monkeypatch
):
    monkeypatch.setattr(engine, "BATCH_BYTES", 10_000)
    fetch, batches = engine._fetch, []
    monkeypatch.setattr(engine, "_fetch", lambda *a: batches.append(fetch(*a)) or batches[-1])
    digits = "(VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))"
    many = ", ".join(f"{digits} t{n}(n{n})" for n in range(4))

    cut = ask(f"SELECT '{'x' * 5000}' AS x FROM {many}", engine="postgres", limit=5).json()
    assert (len(cut["rows"]), cut["truncated"], list(map(len, batches))) == (5, True, [2, 2, 2])
    assert len(ask(f"SELECT n0 FROM {many}", engine="postgres").json()["rows"]) == 10_000


def test_a_query_stops_at_the_cap_on_temporary_files(role, ask):
    sql(f"ALTER ROLE {role} SET temp_file_limit = '64kB'; ALTER ROLE {role} SET work_mem = '64kB'")
    digits = "(VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))"
    many = ", ".join(f"{digits} t{n}(n{n})" for n in range(5))

    response = ask(f"SELECT * FROM {many} ORDER BY n0 + n1 + n2 + n3 + n4", engine="postgres")
    assert refusal(response) == (422, "query-limit")
    assert "temp_file_limit" in response.json()["detail"]


@pytest.mark.parametrize("url", ["", postgres.url()], ids=["unset", "carbons-own"])
def test_a_table_that_was_moved_there_is_served_by_duckdb_until_there_is_a_role(
    tables, ask, settings, url
):
    settings.SQL_POSTGRES_URL = url
    EngineChoice.objects.create(dataset=tables[1], engine="postgres")

    answer = ask("SELECT sum(id) FROM old").json()
    assert (answer["rows"], answer["engine"]) == ([[6]], "duckdb")
    assert answer["warnings"] == ["fell-back"]
    refused = ask("FROM old", engine="postgres")
    assert refusal(refused) == (503, "engine-unavailable")
    assert "CARBON_SQL_POSTGRES_URL" in refused.json()["detail"]
    evidence = ask("FROM old", path="/equivalences", candidate="spark").json()
    assert evidence["control"] == "duckdb"
