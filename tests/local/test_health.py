import pytest
from django.db.migrations.recorder import MigrationRecorder

from tests.support.servers import minio, postgres, stopped, valkey

READY = {"database": "ok", "migrations": "ok", "broker": "ok", "object_store": "ok"}


def test_all_parts_are_named_when_ready(planes, client):
    response = client.get("/readyz")

    assert (response.status_code, response.json()) == (200, {"status": "ready", **READY})


@pytest.mark.parametrize(
    ("server", "status", "states"),
    [
        (postgres, 503, {"database": "unavailable", "migrations": "unknown"}),
        (valkey, 503, {"broker": "unavailable"}),
        (minio, 200, {"object_store": "unavailable"}),
    ],
    ids=["database", "broker", "store"],
)
def test_a_stopped_server_is_named_and_the_process_stays_alive(
    planes, client, server, status, states
):
    with stopped(server):
        response = client.get("/readyz")
        assert client.get("/healthz").status_code == 200

    assert response.status_code == status
    assert response.json().items() >= (READY | states).items()


def test_it_is_not_ready_with_a_migration_to_apply(planes, client):
    MigrationRecorder.Migration.objects.filter(app="sessions").delete()

    response = client.get("/readyz")

    assert (response.status_code, response.json()["migrations"]) == (503, "pending")
