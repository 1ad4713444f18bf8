import base64
import json
import re
from datetime import timedelta
from unittest.mock import ANY

import pytest
import redis
import time_machine
from django.utils import timezone

from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.datasets.namespaces import create_namespace
from governance.models import Grant, Lease, LeasedObject, Principal
from governance.vending import vault
from governance.vending.leases import open_lease, renew, sweep_leases
from storage.objects import open_store
from tests.support.credentials import READ, WRITE, Holder, events
from tests.support.estate import refusal, sql
from tests.support.planes import Snapshot
from tests.support.queue import Worker


def lease_on(api, *tables, **more):
    return api.post("/leases", {"objects": [str(table.id) for table in tables], **more})


def collect(api, lease_id, **options):
    return api.post(f"/leases/{lease_id}/credentials", **options)


def waiting():
    return [vault.decrypt(leased.ciphertext) for leased in LeasedObject.objects.all()]


def test_the_holder_alone_collects_a_lease_until_ending_it(estate, queue):
    api, tables = estate.api(), [estate.create(), estate.create("crews")]
    files = [f"{table.binding.location}/a" for table in tables]
    for file in files:
        open_store().put(file, b"rows")
    lease = lease_on(api, *tables, privilege=WRITE).json()["id"]
    assert queue.drain() == ["carbon.renew_lease"]

    answer = collect(api, lease)
    credentials = answer.json()["credentials"]
    assert answer["Cache-Control"] == "no-store"
    assert [each["object"] for each in credentials] == [str(table.id) for table in tables]
    assert [len(Holder(credentials[0]).can(file)) for file in files] == [4, 0]
    assert events() == [("renew", "granted")] * 2 + [("collect", "granted")] * 2

    owner, stranger = estate.api(estate.owner), estate.api(estate.west_app)
    assert [each.get("/leases").json()["count"] for each in (api, owner, stranger)] == [1, 1, 0]
    assert refusal(collect(owner, lease)) == (403, "forbidden")
    assert refusal(owner.post(f"/leases/{lease}/end")) == (403, "forbidden")
    assert refusal(collect(stranger, lease)) == (404, "not-found")

    assert api.post(f"/leases/{lease}/end").json()["ending"] == "released"
    renew(lease)
    assert waiting() == [None, None]
    assert refusal(collect(api, lease)) == (410, "lease-ended")
    assert events()[4:] == [("collect", "forbidden")] * 2 + [("collect", "lease-ended")] * 2


def test_a_lease_opens_on_all_of_its_objects_or_none(estate):
    api, table = estate.api(), estate.create()
    foreign = estate.create(workspace="west", actor=estate.west_app)

    assert refusal(lease_on(api, table, foreign)) == (404, "not-found")
    assert refusal(lease_on(api)) == refusal(lease_on(api, *[table] * 101)) == (400, "invalid")
    for days in (-1, 31):
        ends_at = timezone.now() + timedelta(days=days)
        assert refusal(lease_on(api, table, ends_at=ends_at)) == (400, "invalid")
    sql("UPDATE tenant_warehouses SET key_prefix = 'elsewhere/'")
    assert refusal(lease_on(api, table)) == (403, "out-of-tenant")
    assert not Lease.objects.exists()


def test_the_tick_renews_before_expiry_until_the_end_date(estate, queue, settings):
    table = estate.create()
    # R2's credentials follow this process's clock, where those of STS follow the store's.
    settings.VENDING, settings.S3_ENDPOINT = "r2", "https://account.r2.cloudflarestorage.com"
    with time_machine.travel(timezone.now(), tick=False) as clock:
        ends_at = timezone.now() + timedelta(hours=3)
        lease = open_lease([table.id], READ, ends_at=ends_at, actor=estate.app)
        for _ in range(18):
            queue.drain()
            clock.shift(timedelta(minutes=10))
            assert waiting()[0].expires_at - timezone.now() > timedelta(minutes=5)
            sweep_leases(timezone.now())
    lease.refresh_from_db()
    assert (lease.ending, waiting()) == ("expired", [None])
    assert 4 <= len(events()) <= 9


def test_a_lease_ends_when_a_grant_the_principal_or_an_object_goes(estate):
    table, dropped = estate.create(), estate.create("dropped")
    group = create_principal("group", "group", actor=estate.owner)
    grant(group, [WRITE], table.schema, actor=estate.owner)
    names = ("kept", "left", "retired", "revoked", "hasty", "orphaned")
    holders = {name: create_principal(name, "service", actor=estate.owner) for name in names}
    for name, holder in holders.items():
        if name in ("revoked", "hasty"):
            grant(holder, [READ], table, actor=estate.owner)
        else:
            holder.groups.add(group)
        ids = [table.id, dropped.id] if name == "orphaned" else [table.id]
        renew(open_lease(ids, READ, actor=holder).id)
    sweep_leases(timezone.now())
    assert all(waiting())

    holders["left"].groups.clear()
    Principal.objects.filter(name="retired").update(is_active=False)
    Grant.objects.filter(privilege=READ, scope_id=table.id).delete()
    sql("UPDATE datasets SET status = 'deleted' WHERE name = 'dropped'")
    before_the_tick = collect(estate.api(holders["hasty"]), holders["hasty"].leases.get().id)
    sweep_leases(timezone.now())

    assert refusal(before_the_tick) == (410, "lease-ended")
    endings = dict(Lease.objects.values_list("holder__name", "ending"))
    assert endings == dict.fromkeys(names, "revoked") | {"kept": ""}
    assert sum(map(bool, waiting())) == 1


def test_a_grant_on_an_outer_namespace_keeps_a_lease_until_it_goes(estate):
    catalog = estate.create().schema.catalog
    outer, _ = (
        create_namespace(catalog, levels, {}, actor=estate.app)
        for levels in (["ops"], ["ops", "eu"])
    )
    holder = create_principal("holder", "service", actor=estate.owner)
    grant(holder, [READ], outer, actor=estate.owner)
    open_lease([estate.create("crews", schema="ops.eu").id], READ, actor=holder)

    sweep_leases(timezone.now())
    assert Lease.objects.get().ending == ""

    holder.grants.update(scope_id=catalog.schemas.get(is_default=True).id)
    sweep_leases(timezone.now())
    assert Lease.objects.get().ending == "revoked"


def test_collecting_outlives_an_outage_and_a_new_key_but_not_the_belt(estate, settings):
    api, lease = estate.api(), open_lease([estate.create().id], READ, actor=estate.app).id
    renew(lease)
    (first,) = waiting()

    working, settings.VENDING_SECRET_ACCESS_KEY = settings.VENDING_SECRET_ACCESS_KEY, "withdrawn"
    LeasedObject.objects.update(renew_at=timezone.now())
    renew(lease)
    assert "refused to mint" in api.get(f"/leases/{lease}").json()["objects"][0]["problem"]
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "a new key"
    assert collect(api, lease).json()["credentials"][0]["session_token"] == first.session_token

    settings.SECRET_KEY_FALLBACKS, settings.VENDING_SECRET_ACCESS_KEY = [], working
    assert waiting() == [None]
    assert len(collect(api, lease).json()["credentials"]) == 1

    LeasedObject.objects.update(ciphertext=vault.encrypt(first))
    sql("UPDATE tenant_warehouses SET key_prefix = 'elsewhere/'")
    answer = collect(api, lease).json()
    assert (answer["credentials"], answer["refused"][0]["code"]) == ([], "out-of-tenant")


@pytest.mark.slow
def test_no_secret_reaches_the_broker_the_workers_log_or_the_database(estate, settings, tmp_path):
    api, worker = estate.api(), Worker(tmp_path / "worker.log")
    broker = redis.Redis.from_url(settings.CELERY_BROKER_URL)
    with broker, broker.monitor() as monitor:
        lease = lease_on(api, estate.create()).json()["id"]
        (waits_in,) = broker.keys("control*")
        (message,) = broker.lrange(waits_in, 0, -1)
        broker.delete(waits_in)  # A periodic task must make up for a lost message.
        sweep_leases(timezone.now())
        worker.start("--loglevel=DEBUG")
        try:
            worker.wait_until(
                lambda: re.search(r"renew_lease\S+ succeeded", worker.log.read_text())
            )
        finally:
            worker.kill()
        (credential,) = collect(api, lease, key="once").json()["credentials"]
        broker.echo("the end")
        commands = (command["command"] for command in monitor.listen())
        traffic = "\n".join(iter(commands.__next__, "ECHO the end"))

    bodies = re.findall(r'"body\\*": \\*"([\w+/=]+)', traffic)
    arguments = [json.loads(base64.b64decode(body)) for body in bodies]
    assert json.loads(base64.b64decode(json.loads(message)["body"]))[:2] == [[lease], {}]
    assert arguments.count([[lease], {}, ANY]) >= 2
    assert waiting()[0].session_token == credential["session_token"]
    database = b"".join(Snapshot.take().rows.values()).decode()
    seen = "\n".join([traffic, str(arguments), worker.log.read_text(), database])
    for name in ("secret_access_key", "session_token"):
        assert credential[name] not in seen
        assert credential[name].encode().hex() not in seen
    assert settings.VENDING_SECRET_ACCESS_KEY not in seen
