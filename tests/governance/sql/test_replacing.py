import pytest

from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.datasets.commits import table_of
from governance.datasets.dependents import dependents
from governance.datasets.drops import drop_object
from governance.datasets.views import view_of
from governance.models import Dataset, Privilege
from storage.catalog import TableChange, open_catalog
from tests.admin.factories import client_of, url
from tests.support.estate import everything
from tests.support.legacy import mirror_of

both = pytest.mark.parametrize("name", ["flights", "old"])


def named(name):
    return Dataset.objects.live().with_related().get(name=name)


def types(name):
    return {each["name"]: each["type"] for each in named(name).shape["columns"]}


@both
def test_a_table_replaced_from_itself_keeps_its_id_identity_and_views(tables, rows, name):
    before = named(name)
    rows(f"CREATE VIEW seen AS SELECT id FROM {name}")

    rows(f"CREATE OR REPLACE TABLE {name} AS SELECT id::INT AS id, tail FROM {name} WHERE id > 1")

    after = named(name)
    assert (after.id, after.shape, after.row_count) == (before.id, before.shape, 2)
    assert after.provenance.sources == ()
    assert rows("FROM seen ORDER BY id") == [[2], [3]]


@both
def test_a_replaced_table_has_the_querys_columns_and_sources(tables, rows, name):
    other = next(each for each in tables if each.name != name)

    rows(f"CREATE OR REPLACE TABLE {name} AS SELECT 1.5::DOUBLE AS tail, id AS n FROM {other.name}")

    assert types(name) == {"tail": "double", "n": "long"}
    assert rows(f"FROM {name} ORDER BY n") == [[1.5, 1], [1.5, 2], [1.5, 3]]
    assert named(name).provenance.sources == (other.id,)


def test_a_replacement_warns_when_views_may_have_lost_a_column(tables, ask, rows):
    rows("CREATE VIEW tails AS SELECT tail FROM flights")

    def warnings(columns):
        return ask(f"CREATE OR REPLACE TABLE flights AS SELECT {columns} FROM old").json()[
            "warnings"
        ]

    assert warnings("*, 1 AS more") == []
    assert warnings("id") == ["views-may-break"]


def test_a_natives_old_snapshot_keeps_its_old_columns(tables, rows):
    before = table_of(named("flights"))

    rows("CREATE OR REPLACE TABLE flights AS SELECT 'x' AS id")

    after = table_of(named("flights")).loaded.metadata
    assert [each["schema-id"] for each in after["snapshots"]] == [0, 1]
    assert after["schemas"][0] == before.loaded.metadata["schemas"][0]
    assert after["schemas"][1]["fields"][0]["id"] == 3


@both
def test_a_replacement_that_fails_midway_changes_nothing(tables, ask, rows, name):
    before = everything()["bucket"], named(name).shape
    failing = "SELECT if(n < 300000, n, error('late')) AS n FROM range(400000) AS t(n)"

    assert ask(f"CREATE OR REPLACE TABLE {name} AS {failing}").status_code == 400

    assert (everything()["bucket"], named(name).shape) == before
    assert rows(f"SELECT count(tail) FROM {name}") == [[2]]


def test_or_replace_creates_what_is_not_there_and_takes_an_empty_answer(tables, rows):
    for limit in (2, 0):
        rows(f"CREATE OR REPLACE TABLE copy AS FROM flights LIMIT {limit}")
        assert rows("SELECT count(*) FROM copy") == [[limit]]


def test_a_column_that_partitions_a_table_or_is_mirrored_is_not_dropped(estate, tables, ask):
    field = {"source-id": 2, "name": "tail", "transform": "identity"}
    update = {"action": "add-spec", "spec": {"spec-id": 1, "fields": [field]}}
    open_catalog().commit([TableChange(tables[0].binding.ref, [], [update])])
    mirror_of(estate, [{"id": 1, "tail": "a"}], name="mirror")

    for name, why in {"flights": "partitioned or sorted by", "mirror": "cannot be dropped"}.items():
        assert why in ask(f"CREATE OR REPLACE TABLE {name} AS SELECT 1 AS id").json()["detail"]
        assert "tail" in types(name)


def test_a_view_is_replaced_for_its_readers_and_for_engines(tables, ask, rows):
    rows("CREATE VIEW v AS FROM flights")
    rows("CREATE VIEW w AS FROM v")
    view_of(named("v"))

    rows("CREATE OR REPLACE VIEW v AS SELECT max(id) AS top FROM old")

    assert rows("FROM w") == [[3]]
    assert '"top"' in view_of(named("v")).text
    assert named("v").provenance.sources == (tables[1].id,)
    assert "would read itself" in ask("CREATE OR REPLACE VIEW v AS FROM w").json()["detail"]
    assert ask("CREATE OR REPLACE TABLE v AS SELECT 1").status_code == 409


@pytest.mark.parametrize("what", ["TABLE flights", "VIEW v"])
def test_create_alone_replaces_nothing(estate, tables, ask, rows, what):
    rows("CREATE VIEW v AS FROM flights")
    maker = create_principal("maker", kind="service", actor=estate.owner)
    grant(maker, [Privilege.CREATE, Privilege.DESCRIBE], estate.east, actor=estate.owner)

    assert ask(f"CREATE OR REPLACE {what} AS SELECT 1 AS id", by=maker).status_code == 403
    assert rows("SELECT count(*) FROM v") == [[3]]


def test_a_view_on_a_missing_column_is_refused_wherever_it_is_made(estate, tables, ask):
    wrong = {"name": "v", "kind": "view", "view_definition": "SELECT nope FROM flights"}
    grant(estate.operator, [Privilege.CREATE], estate.east, actor=estate.owner)
    form = wrong | {"schema": tables[0].schema_id}

    answers = [
        ask("CREATE VIEW v AS SELECT nope FROM flights").text,
        estate.api().post("/objects", wrong | {"workspace": "east"}).text,
        client_of(estate.operator).post(url("new-dataset"), form).text,
    ]

    assert all("not found in FROM clause" in each for each in answers)
    assert not Dataset.objects.filter(name="v").exists()
    right = form | {"view_definition": "SELECT tail FROM flights"}
    client_of(estate.operator).post(url("new-dataset"), right)
    assert types("v") == {"tail": "string"}


@pytest.mark.parametrize("spelt", ["FLIGHTS", '"default".flights', 'main."default".flights'])
def test_a_table_made_again_has_the_views_that_read_its_name(estate, tables, rows, spelt):
    rows(f"CREATE VIEW reader AS FROM {spelt}")
    rows("CREATE VIEW above AS FROM reader")
    rows("CREATE VIEW other AS WITH flights AS (FROM old) FROM flights")
    drop_object(tables[0].id, purge=False, actor=estate.app)

    found = dependents(estate.create("flights"), actor=estate.app).nodes

    assert [(node.dataset.name, node.level) for node in found] == [("reader", 1), ("above", 2)]
