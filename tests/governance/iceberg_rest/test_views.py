import orjson

from governance.datasets.views import sweep_view_files
from governance.models import Dataset, TenantWarehouse
from storage.objects import open_store
from tests.governance.iceberg_rest.engine import Engine, error, ok
from tests.governance.iceberg_rest.views import create_view, replace_view
from tests.support.estate import sql


def sources(name):
    provenance = Dataset.objects.get(name=name).provenance
    return provenance and sorted(Dataset.objects.get(id=each).name for each in provenance.sources)


def test_a_view_has_the_lineage_that_its_sql_proves_and_no_other(engine):
    ok(engine.create_namespace("ops", "eu"))
    ok(engine.create("gold_flights"))
    ok(engine.create("gates", "ops%1Feu"))
    cases = [
        ("SELECT * FROM `GOLD_flights` JOIN east.ops.eu.gates", {}, ["gates", "gold_flights"]),
        ("WITH gates AS (SELECT 1) SELECT * FROM gates", {}, []),
        ("SELECT * FROM gold_flights", {"dialect": "unheard-of"}, ["gold_flights"]),
        ("SELECT * FROM gold_flights JOIN unknown", {}, None),
        ("SELECT * FROM gold_flights, read_files('x')", {}, None),
        ("SELECT * FROM hive.default.gold_flights", {}, None),
        ("SELECT * FROM gold_flights", {"default-catalog": "hive"}, None),
        ("SELECT FROM WHERE (((", {}, None),
    ]
    for number, (query, options, expected) in enumerate(cases):
        ok(create_view(engine, query, f"v{number}", **options))
        assert sources(f"v{number}") == expected, query
    assert Dataset.objects.get(name="v0").tier == "gold"

    sql("UPDATE datasets SET metadata = metadata || '{\"theirs\": 1}'")
    assert ok(replace_view(engine, "SELECT * FROM ops.eu.gates", "v0"))["metadata"]["versions"][1]
    assert sources("v0") == ["gates"]
    ok(replace_view(engine, "SELECT * FROM unknown", "v0"))
    view = Dataset.objects.get(name="v0")
    assert (view.metadata, view.view_definition) == ({"theirs": 1}, "SELECT * FROM unknown")
    assert error(replace_view(engine, "SELECT 1", "v0", "trino")) == (400, "BadRequest")


def test_a_view_born_elsewhere_is_visible_and_follows_its_definition(estate, engine):
    estate.create()
    view = estate.create("report", kind="view", view_definition="SELECT * FROM flights")

    def load():
        return ok(engine.send("GET", "namespaces/default/views/report"))

    loaded = load()
    assert (engine.names("views"), engine.names()) == (["report"], ["flights"])
    assert loaded == load()
    assert orjson.loads(open_store().get(loaded["metadata-location"])) == loaded["metadata"]
    assert [field["name"] for field in loaded["metadata"]["schemas"][0]["fields"]] == ["id", "tail"]
    Dataset.objects.filter(id=view.id).update(view_definition="SELECT 2")
    assert load()["metadata"]["versions"][0]["representations"][0]["sql"] == "SELECT 2"
    assert error(engine.load("report")) == (404, "NoSuchTable")


def test_a_view_is_registered_only_from_a_file_of_the_tenants(estate, engine):
    TenantWarehouse.objects.update(dedicated_storage=False)
    west = Engine(estate, estate.west_app, estate.west)
    own, theirs = (ok(create_view(who, "SELECT 1")) for who in (engine, west))

    def register(result):
        body = {"name": "copy", "metadata-location": result["metadata-location"]}
        return engine.send("POST", "namespaces/default/register-view", body)

    assert error(register(theirs)) == error(register(ok(west.create()))) == (403, "LocationTaken")
    assert ok(register(own))["metadata"]["versions"] == own["metadata"]["versions"]


def test_a_views_file_is_written_once_the_store_is_back(engine, store_outage):
    with store_outage():
        file = ok(create_view(engine, "SELECT 1"))["metadata-location"]
    assert not open_store().exists(file)
    sweep_view_files()
    assert open_store().exists(file)
