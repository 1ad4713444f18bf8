"""A new installation on a database that is hosted as Supabase hosts one."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import requests
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command

from carbon.postgres import budget
from governance.estate.attach.expected import TABLES
from tests.support.estate import COLUMNS, sql
from tests.support.pooler import SESSIONS, pooler
from tests.support.servers import minio, postgres, valkey
from tests.support.stack import running

POOLER = "postgresql://carbon.ref:p%40ss@aws-0-eu-west-1.pooler.supabase.com"
OPEN_TO_ANON = """
    SELECT relname FROM pg_class
    WHERE relnamespace::regnamespace::text IN ('public', 'carbon') AND relkind IN ('r', 'v', 'S')
      AND has_table_privilege('anon', oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')
"""


def as_superuser(*statements, database="postgres"):
    with psycopg.connect(postgres.url(database), autocommit=True) as session:
        *_, last = [session.execute(statement) for statement in statements]
        return last.fetchall() if last.description else None


@pytest.fixture
def anon(planes):
    as_superuser("CREATE ROLE anon")
    yield
    as_superuser("DROP OWNED BY anon", "DROP ROLE anon", database="carbon")


def test_migrating_closes_carbons_tables_to_the_public_key_and_leaves_other_tables(anon):
    sql("CREATE TABLE public.theirs (id serial)")
    try:
        sql("GRANT ALL ON ALL TABLES IN SCHEMA public, carbon TO anon")
        sql("GRANT ALL ON ALL SEQUENCES IN SCHEMA public, carbon TO anon")
        assert {name for (name,) in sql(OPEN_TO_ANON)} > TABLES.keys()

        call_command("migrate", verbosity=0, skip_checks=True)

        assert sorted(sql(OPEN_TO_ANON)) == [("theirs",), ("theirs_id_seq",)]
    finally:
        sql("DROP TABLE public.theirs")


def test_a_session_sets_what_it_relies_on_and_asks_nothing_of_its_start(planes):
    names = ["search_path", "statement_timeout", "extra_float_digits", "plan_cache_mode"]
    found = sql(
        "SELECT setting, source FROM pg_settings WHERE name = ANY (%s) ORDER BY name", names
    )

    assert found == [
        (value, "session") for value in ("3", "force_generic_plan", "carbon, public", "0")
    ]


@pytest.mark.parametrize("web_processes", [1, 2, 4])
def test_no_division_of_a_limit_passes_it(web_processes):
    divided = 0
    for limit in range(1, 200):
        try:
            shares = budget.Budget.divide(limit, web_processes=web_processes, threads=16)
        except ImproperlyConfigured:
            continue
        divided += 1
        workers = (shares.worker_processes + 1) * shares.other.total
        assert web_processes * shares.web.total + workers + budget.RESERVED <= limit
        assert min(shares.web.main, shares.web.side) >= 2
        assert shares.worker_processes >= 1
    assert divided > 160


def test_supabases_pooler_is_known_by_its_address():
    assert budget.default_limit("", f"{POOLER}:5432/postgres") == SESSIONS
    assert budget.default_limit("postgresql://a:.pooler.supabase.com@db/carbon") == 0
    budget.refuse_transaction_mode(f"{POOLER}:5432/postgres")
    with pytest.raises(ImproperlyConfigured, match="session mode"):
        budget.refuse_transaction_mode(f"{POOLER}:6543/postgres")
    with pytest.raises(ImproperlyConfigured, match="is 11, and Carbon needs 12"):
        budget.Budget.divide(11, web_processes=1, threads=16)


@pytest.fixture
def hosted(anon):
    as_superuser(
        "CREATE ROLE hosted LOGIN PASSWORD 'theirs'", "CREATE DATABASE hosted OWNER hosted"
    )
    as_superuser(
        "ALTER DEFAULT PRIVILEGES FOR ROLE hosted IN SCHEMA public GRANT ALL ON TABLES TO anon",
        database="hosted",
    )
    with pooler({"hosted": "theirs"}) as front:
        yield front
    as_superuser("DROP DATABASE hosted WITH (FORCE)", "DROP ROLE hosted")


@pytest.mark.slow
def test_many_clients_at_once_are_served_within_fifteen_sessions(hosted, tmp_path):
    settings = valkey.settings | minio.settings
    settings |= {
        "CARBON_DATABASE_URL": hosted.url("hosted", "hosted"),
        "CARBON_DATABASE_CONNECTIONS": str(SESSIONS),
    }
    with running(tmp_path / "home", **settings) as stack:
        token = stack.local["logins"]["owner"]["token"]

        def call(path, body=None):
            answer = requests.request(
                "POST" if body is not None else "GET",
                f"{stack.url}/api/v1{path}",
                json=body,
                headers={"Authorization": f"Bearer {token}"},
                timeout=120,
            )
            assert answer.ok, answer.text
            return answer.json()

        call("/tenants", {"slug": "east", "name": "East"})
        for privilege in ("CREATE", "TABLE_READ_DATA", "TABLE_WRITE_DATA"):
            call("/grants", {"principal": "owner", "privilege": privilege, "workspace": "east"})

        def create(name, backend):
            birth = {"workspace": "east", "name": name, "storage_backend": backend}
            return call("/objects", birth | {"columns": COLUMNS})["id"]

        contended = create("contended", "iceberg")

        def work(number):
            own = create(f"t{number}", ("iceberg", "postgres")[number % 2])
            for dataset in (own, contended):
                call(f"/objects/{dataset}/rows", {"rows": [{"id": number}]})
            call(f"/objects/{contended}/credentials", {"privilege": "TABLE_READ_DATA"})
            return [row["id"] for row in call(f"/objects/{own}/rows")["rows"]]

        call("/censuses", {})
        with ThreadPoolExecutor(20) as clients:
            assert list(clients.map(work, range(20))) == [[number] for number in range(20)]
        answer = call(
            "/sql", {"workspace": "east", "sql": "SELECT count(*) FROM contended, t1, t3"}
        )

        assert answer["rows"] == [[20]]
    assert hosted.refusals == 0
    assert as_superuser(OPEN_TO_ANON, database="hosted") == []
