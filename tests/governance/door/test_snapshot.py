import json
from pathlib import Path
from uuid import UUID

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from governance.door import routing
from governance.door.routing_facts import dataset_facts
from governance.models import Dataset, Port, ReadFlag
from tests.support.application import facts_by_the_guide
from tests.support.estate import Api, refusal, sql
from tests.support.legacy import legacy_native, mirror_of

VECTORS = json.loads(
    (Path(__file__).parents[3] / "clients/typescript/test/routing-vectors.json").read_bytes()
)
ROWS = [{"id": 1, "tail": "a"}]
MARKS = ("exposed", "falls_back", "latent", "native", "shadowed")


@pytest.mark.parametrize("case", VECTORS["cases"], ids=lambda case: case["name"])
def test_the_door_routes_as_the_shared_vectors_say(case):
    given = VECTORS["dataset"] | case["dataset"]
    dataset = routing.DatasetFacts(**given | {"id": UUID(given["id"])})
    flags = {
        (each and UUID(each), group["port"]): group["mode"]
        for group in case["flags"]
        for each in group["datasets"] or [None]
    }

    if case["port"] is None:
        route = routing.route_without_port(dataset.declared, sealed=dataset.sealed)
    else:
        route = routing.route(dataset, routing.PortFacts(**VECTORS["port"] | case["port"]), flags)

    assert case["expect"] == {
        "substrate": route.substrate,
        "authority": route.authority,
        "steps": [("" if step.passed else "!") + step.test for step in route.steps],
        "marks": [mark for mark in MARKS if getattr(route, mark)],
    }


@pytest.mark.parametrize(("port", "dataset", "place"), VECTORS["percentiles"])
def test_a_dataset_has_the_place_that_the_shared_vectors_say(port, dataset, place):
    assert routing.percentile(port, UUID(dataset)) == place


def test_the_guides_query_gives_the_facts_that_the_door_reads(estate):
    estate.create("empty", storage_backend="postgres")
    estate.append(estate.create("declared"), ROWS)
    legacy_native(estate, ROWS, [], name="sealed")
    mirror_of(estate, ROWS, name="current")
    estate.append(mirror_of(estate, ROWS, name="lagging"), [{"id": 2}])
    doors = [vars(dataset_facts(each)) for each in Dataset.objects.with_oracle()]

    guides = [facts_by_the_guide(connection.connection, each["id"]) for each in doors]

    assert guides == [each | {"id": str(each["id"])} for each in doors]
    assert len({tuple(each.values())[1:] for each in guides}) == 5


def poll(api, tag):
    return api.client.get("/api/v1/routing", headers={"If-None-Match": tag})


@pytest.fixture
def tables(estate):
    """One of each tenant's, both flagged."""
    east = estate.create(storage_backend="postgres")
    west = estate.create(storage_backend="postgres", workspace="west", actor=estate.west_app)
    Port.objects.create(name="export", column_share=10)
    ReadFlag.objects.create(mode="shadow")
    for each in (east, west):
        ReadFlag.objects.create(port="export", dataset=each, mode="iceberg")
    return east, west


def test_a_snapshot_holds_only_what_its_caller_may_describe(estate, tables):
    east, west = (str(each.id) for each in tables)

    whole, own = (estate.api(each).get("/routing").json() for each in (estate.viewer, estate.app))

    assert whole == {
        "ports": [{"name": "export", "strict": True, "column_share": 10}],
        "flags": [
            {"port": "export", "mode": "iceberg", "datasets": sorted([east, west])},
            {"port": None, "mode": "shadow", "datasets": None},
        ],
        "covers": None,
    }
    assert ([each["datasets"] for each in own["flags"]], own["covers"]) == ([[east], None], [east])
    assert refusal(Api("nobody").get("/routing")) == (401, "unauthenticated")


def test_the_tag_changes_with_the_content_and_with_nothing_else(estate, tables):
    apis = [estate.api(estate.viewer), estate.api(estate.app)]

    def changed_by(change):
        tags = [api.get("/routing")["ETag"] for api in apis]
        change()
        return [poll(api, tag).status_code == 200 for api, tag in zip(apis, tags, strict=True)]

    easts, wests = (ReadFlag.objects.filter(dataset=each) for each in tables)
    assert changed_by(lambda: estate.append(tables[0], ROWS)) == [False, False]
    assert changed_by(lambda: estate.create("b", storage_backend="postgres")) == [False, True]
    assert changed_by(lambda: Port.objects.update(column_share=50)) == [True, True]
    assert changed_by(lambda: wests.update(mode="off")) == [True, False]
    swapped = changed_by(lambda: (easts.update(mode="off"), wests.update(mode="iceberg")))
    assert swapped == [True, True]
    assert changed_by(easts.delete) == [True, True]
    weakened = poll(apis[0], f"W/{apis[0].get('/routing')['ETag']}")
    assert (weakened.status_code, weakened.content) == (304, b"")


def test_a_snapshot_takes_as_many_queries_for_many_datasets_as_for_few(estate, tables):
    api = estate.api()
    api.get("/routing")

    def queries():
        with CaptureQueriesContext(connection) as made:
            covered = api.get("/routing").json()["covers"]
        return len(made), len(covered)

    few, _ = queries()
    sql(
        "INSERT INTO datasets (id, project_id, name) "
        "SELECT gen_random_uuid(), %s, 't' || n FROM generate_series(1, 2000) n",
        tables[0].project_id,
    )
    sql(
        "INSERT INTO lakehouse_read_flags (id, dataset_id, mode) "
        "SELECT gen_random_uuid(), id, 'off' FROM datasets"
    )

    assert queries() == (few, 2001)
