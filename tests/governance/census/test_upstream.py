"""The gate, the Iceberg REST API and the census over the stand-in for Lakekeeper."""

import pytest

from governance.census.bucket_scan import scan_bucket
from governance.census.planes import Planes
from governance.datasets.drops import drop_object, undrop_object
from governance.models import Binding, Finding
from tests.governance.iceberg_rest.engine import Engine, error, ok, set_property
from tests.storage.catalog.upstream.stand_in import standing_in
from tests.support.legacy import census

pytestmark = pytest.mark.slow

ROWS = [{"id": 1, "tail": "N1"}]


@pytest.fixture
def lakekeeper(planes, settings):
    with standing_in() as server:
        settings.CATALOGS = (server.config(),)
        yield server


def test_a_table_that_answers_403_is_unknown_and_the_others_are_measured(lakekeeper, estate):
    first, *_ = datasets = [estate.create(name) for name in ("a", "b", "c")]
    for dataset in datasets:
        estate.append(dataset, ROWS)
    drop_object(first.id, purge=False, actor=estate.app)
    assert (census().state, Finding.objects.count()) == ("complete", 0)
    undrop_object(first.id, actor=estate.app)
    assert estate.read(first) == ROWS

    lakekeeper.fail(f"/tables/{Binding.objects.get(dataset=first).name}", 403, times=10**6)

    assert (census().state, Finding.objects.filter(state="open").count()) == ("partial", 0)
    measured = {each.claim.name: not each.error for each in scan_bucket(Planes()).tables}
    assert measured == {"a": False, "b": True, "c": True}


def test_an_engine_is_told_unknown_and_not_conflict_when_an_answer_is_lost(lakekeeper, estate):
    engine = Engine(estate)
    ok(engine.create())
    binding = Binding.objects.get()
    path = f"POST /catalog/v1/{binding.warehouse_id}/namespaces/datasets/tables/{binding.name}"
    lakekeeper.fail(path, 504, served=1)

    lost = engine.commit(set_property("sent"))

    assert error(lost) == (500, "CommitStateUnknown")
    assert ok(engine.load())["metadata"]["properties"]["sent"] == "yes"
