from governance.decisions.kinds.restores import record_restore
from governance.gate.layout import Retention
from governance.models import RetentionRun
from storage.catalog.builtin.catalog import BuiltinCatalog
from storage.errors import CatalogUnavailable
from storage.tables.expiry import SNAPSHOT_AGE
from tests.governance.iceberg_rest.engine import set_property
from tests.support.cleanup import commit, history, loaded
from tests.support.estate import refusal, source
from tests.support.queue import tick


def run(estate, queue):
    api = estate.api(estate.operator)
    response = api.post("/retention-runs")
    assert (response.status_code, response.json()["state"]) == (202, "queued")
    queue.drain()
    return api.client.get(response["Location"]).json()


def test_an_operator_runs_retention_now(estate, queue):
    dataset = estate.create(retention=Retention(snapshot_days=0, snapshots_kept=1))
    for number in range(3):
        estate.open(dataset).replace(source([{"id": number}]))
    for outsider in (estate.viewer, estate.app):
        assert refusal(estate.api(outsider).post("/retention-runs")) == (403, "forbidden")

    ran = run(estate, queue)

    assert (ran["state"], ran["figures"]["snapshots_expired"]) == ("complete", 2)
    assert history(loaded(dataset)) == [[2]]
    assert estate.api(estate.viewer).get("/retention-runs").json()["results"] == [ran]
    assert refusal(estate.api().get(f"/retention-runs/{ran['id']}")) == (404, "not-found")


def test_a_run_says_what_it_left_alone_and_why_it_failed(estate, queue, monkeypatch):
    dataset = estate.create()
    commit(estate, dataset, set_property(SNAPSHOT_AGE, "a week"))
    ran = run(estate, queue)
    assert ran["state"] == "partial"
    assert "whole number" in ran["left_alone"][dataset.binding.location]

    def down(catalog):
        raise CatalogUnavailable("The catalog is down")

    monkeypatch.setattr(BuiltinCatalog, "warehouses", down)
    ran = run(estate, queue)
    assert (ran["state"], ran["error"]) == ("failed", "The catalog is down")


def test_requests_share_a_run_that_waits_and_a_lost_message_is_sent_again(
    estate, queue, monkeypatch
):
    api = estate.api(estate.operator)
    with monkeypatch.context() as lossy:
        lossy.setattr("governance.jobs.enqueue", lambda task: None)
        assert api.post("/retention-runs").json() == api.post("/retention-runs").json()

    tick()
    queue.drain()

    assert RetentionRun.objects.get().state == "complete"


def test_nothing_expires_while_a_restore_is_unsettled(estate, queue):
    api = estate.api(estate.operator)
    api.post("/retention-runs")
    record_restore()
    queue.drain()

    assert RetentionRun.objects.get().state == "queued"
    assert refusal(api.post("/retention-runs")) == (409, "conflict")
