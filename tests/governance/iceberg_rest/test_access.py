"""Who sees what, and how their engine reaches the files."""

from base64 import b64encode
from datetime import timedelta
from urllib.parse import urlsplit

import time_machine
from django.db import connections
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from governance.access.grants import grant, revoke, who_can
from governance.access.principals import create_principal
from governance.access.privileges import holds, visible_datasets
from governance.access.tokens import revoke_token
from governance.models import Dataset, Privilege, Schema
from governance.vending.credentials import data_privilege
from tests.governance.iceberg_rest.engine import (
    SIGNED,
    VENDED,
    Engine,
    error,
    holder,
    identifier,
    ok,
    set_property,
    table,
)
from tests.support.credentials import READ, WRITE, events
from tests.support.estate import sql


def later(**delay):
    return time_machine.travel(timezone.now() + timedelta(**delay))


def test_what_may_not_be_described_is_absent(estate, engine):
    ok(engine.create_namespace("ops", "eu", owner="tower"))
    ok(engine.create_namespace("finance"))
    for name in ("shared", "secret"):
        ok(engine.create(name, "ops%1Feu"))
    guest = Engine.holding(estate, [Privilege.DESCRIBE], Dataset.objects.get(name="shared"))
    stranger = Engine(estate, estate.west_app)

    assert ok(guest.send("GET", "namespaces"))["namespaces"] == [["ops"]]
    assert ok(guest.send("GET", "namespaces/ops%1Feu"))["properties"] == {}
    assert guest.names(namespace="ops%1Feu") == ["shared"]
    assert "storage-credentials" not in ok(guest.load("shared", "ops%1Feu", way=VENDED))
    assert error(guest.send("GET", "namespaces/finance")) == (404, "NoSuchNamespace")
    for method, route in (("GET", ""), ("DELETE", ""), ("GET", "/credentials")):
        hidden, seen = (f"{table(name, 'ops%1Feu')}{route}" for name in ("secret", "shared"))
        assert error(guest.send(method, hidden)) == (404, "NoSuchTable")
        assert error(stranger.send(method, seen)) == (404, "NoSuchTable")
    assert error(guest.send("DELETE", table("shared", "ops%1Feu"))) == (403, "Forbidden")
    assert error(guest.create("mine", "ops")) == (403, "Forbidden")
    assert error(guest.send("DELETE", "namespaces/ops")) == (403, "Forbidden")
    assert error(stranger.send("GET", "namespaces")) == (404, "NoSuchWarehouse")
    assert error(stranger.send("GET", "/v1/config?warehouse=east")) == (404, "NoSuchWarehouse")
    assert events() == [("vend", "forbidden"), *[("vend", "no-such-table")] * 2]


def test_the_one_query_of_a_load_agrees_with_the_rules_of_access(estate, engine):
    ok(engine.create_namespace("a", "b", "c"))
    ok(engine.create_namespace("ab"))
    ok(engine.create("t", "a%1Fb%1Fc"))
    dataset = Dataset.objects.with_related().get()
    schemas = {schema.name: schema for schema in Schema.objects.filter(catalog=engine.prefix)}
    above = [estate.east, dataset.schema.catalog, schemas["a"], schemas["a.b"], dataset.schema]
    group = create_principal("crew", "group", actor=estate.owner)
    member = Engine.holding(estate, [], estate.east)
    member.principal.groups.add(group)

    for scope in (*above, dataset, schemas["ab"], estate.west):
        for holder_of_grant, privilege in ((member.principal, READ), (group, WRITE)):
            grant(holder_of_grant, [privilege], scope, actor=estate.owner)
            inherits = scope in (*above, dataset)
            assert holds(member.principal, privilege, dataset) == inherits
            assert visible_datasets(member.principal).exists() == inherits
            assert member.load("t", "a%1Fb%1Fc", way=VENDED).status_code == (404, 200)[inherits]
            if inherits:
                assert events("privilege")[-1] == (data_privilege(member.principal, dataset),)
            revoke(holder_of_grant.grants.get(), actor=estate.owner)
    assert ok(Engine(estate, estate.viewer).load("t", "a%1Fb%1Fc"))


def test_a_dataset_in_another_tenants_schema_answers_only_to_its_projects_tenant(estate, engine):
    stray = estate.create("stray", workspace="west", actor=estate.west_app)
    schema = estate.create().schema
    Dataset.objects.filter(id=stray.id).update(schema=schema)
    bait = estate.create("bait", workspace="west", actor=estate.west_app)

    for scope in (estate.east, schema.catalog, schema, estate.west, stray):
        caller = Engine.holding(estate, list(Privilege), scope)
        # A foothold in its tenant must not let a grant from the other one count.
        grant(caller.principal, [Privilege.DESCRIBE], bait, actor=estate.owner)
        holders = who_can(READ, Dataset.objects.with_related().get(id=stray.id))
        answers = {
            "load": caller.load("stray", way=VENDED).status_code == 200,
            "rest": estate.api(caller.principal).get(f"/objects/{stray.id}/rows").status_code
            == 200,
            "holds": holds(caller.principal, Privilege.MANAGE, stray),
            "vend": data_privilege(caller.principal, stray) == WRITE,
            "explain": caller.principal in [each.principal for each in holders],
        }
        assert answers == dict.fromkeys(answers, scope in (estate.west, stray)), scope

    assert engine.names() == ["flights"]
    assert error(engine.send("DELETE", table("stray"))) == (404, "NoSuchTable")
    assert error(engine.commit(set_property("k", "v"), name="stray")) == (404, "NoSuchTable")
    assert set(events("workspace_id")) == {(estate.west.id,)}


def test_a_grant_reaches_a_dataset_that_has_no_schema(estate):
    dataset = estate.create()
    Dataset.objects.update(schema=None)
    guest = Engine.holding(estate, [READ], Dataset.objects.get()).principal

    assert list(visible_datasets(guest)) == [dataset]
    assert (holds(guest, READ, dataset), holds(guest, WRITE, dataset)) == (True, False)


def test_a_load_is_one_query_of_the_index_and_skips_the_browsers_middleware(engine):
    ok(engine.create())
    with CaptureQueriesContext(connections["default"]) as queries:
        response = engine.load()
    assert len(queries) == 1
    assert not hasattr(response.wsgi_request, "session")


def test_an_etag_stands_for_one_privilege_delegation_and_snapshot_mode(estate, engine):
    ok(engine.create())
    reader = Engine.holding(estate, [READ], estate.east)
    first = reader.load(way=VENDED)
    tag = first["ETag"]

    assert holder(ok(first)).can(first.json()["metadata-location"]) == {"read", "list"}
    assert reader.load(way=VENDED, etag=f'"other", W/{tag}').status_code == 304
    assert reader.load(etag=tag).status_code == 200
    assert reader.load(way=SIGNED, etag=tag).status_code == 200
    assert reader.send("GET", f"{table()}?snapshots=refs", way=VENDED, etag=tag).status_code == 200
    grant(reader.principal, [WRITE], estate.east, actor=estate.owner)
    writing = reader.load(way=VENDED, etag=tag)
    assert "write" in holder(ok(writing)).can(first.json()["metadata-location"])
    ok(engine.commit(set_property("x")))
    assert reader.load(way=VENDED, etag=writing["ETag"]).status_code == 200
    reader.principal.grants.all().delete()
    assert reader.load(way=VENDED, etag=tag).status_code == 404


def test_a_query_that_outlives_its_credential_is_given_a_later_one_and_no_304(engine, settings):
    ok(engine.create())
    # R2's are made in this process, by the test's clock. The store is never called.
    settings.VENDING, settings.S3_ENDPOINT = "r2", "https://account.r2.cloudflarestorage.com"
    config = ok(engine.load(way=VENDED))["config"]
    rename = {"source": identifier("flights"), "destination": identifier("legs")}
    ok(engine.send("POST", "tables/rename", rename))

    tag = engine.load("legs", way=VENDED)["ETag"]
    assert engine.load("legs", way=VENDED, etag=tag).status_code == 304
    with later(seconds=settings.CREDENTIAL_SECONDS):
        assert engine.load("legs", way=VENDED, etag=tag).status_code == 200
        for route in (
            f"/{config['client.refresh-credentials-endpoint']}",
            f"{table('legs')}/credentials",
        ):
            [renewed] = ok(engine.send("GET", route))["storage-credentials"]
            expiry = "s3.session-token-expires-at-ms"
            assert int(renewed["config"][expiry]) > int(config[expiry])


def test_both_styles_of_url_get_the_same_verdict(estate, engine, settings):
    own, other = (ok(engine.create(name))["metadata-location"] for name in ("flights", "other"))
    reader = Engine.holding(estate, [READ], estate.east)
    # This way of signing never calls the store.
    settings.VENDING, settings.S3_ENDPOINT = "signing", "https://store.example"

    def verdicts(who, method, file):
        bucket, key = urlsplit(file)[1:3]
        urls = (f"https://store.example/{bucket}{key}", f"https://{bucket}.store.example{key}")
        requests = (
            {"method": method, "uri": u, "region": "us-east-1", "headers": {}} for u in urls
        )
        return [who.send("POST", f"{table()}/sign", each).status_code for each in requests]

    assert verdicts(reader, "GET", own) == verdicts(engine, "PUT", own) == [200, 200]
    assert verdicts(reader, "PUT", own) == verdicts(engine, "GET", other) == [403, 403]


def test_an_installation_that_mints_nothing_has_engines_sign(engine, settings):
    settings.VENDING = "signing"
    result = ok(engine.create(way=VENDED))
    assert "storage-credentials" not in result
    assert result["config"]["s3.remote-signing-enabled"] == "true"


def test_an_oauth_token_is_short_lived_and_dies_with_its_api_token(estate, engine):
    def ask(headers=None, **form):
        body = "&".join(
            f"{k}={v}" for k, v in ({"grant_type": "client_credentials"} | form).items()
        )
        kind = "application/x-www-form-urlencoded"
        return Client().post("/iceberg/v1/oauth/tokens", body, kind, headers=headers)

    ok(engine.create())
    api_token, name = engine.token, estate.app.name
    basic = b64encode(f"{name}:{api_token}".encode()).decode()
    assert ok(ask({"Authorization": f"Basic {basic}"}))["expires_in"] == 3600
    engine.token = ok(ask(client_id=name, client_secret=api_token))["access_token"]
    assert api_token not in engine.token
    ok(engine.load())

    for client, secret in (("west-app", api_token), (name, "wrong"), (name, engine.token)):
        refused = ask(client_id=client, client_secret=secret)
        assert (refused.status_code, refused.json()["error"]) == (401, "invalid_client")
    assert ask(grant_type="password").json()["error"] == "unsupported_grant_type"
    with later(minutes=61):
        assert error(engine.load()) == (401, "NotAuthorized")
    revoke_token(estate.app.tokens.get(), actor=estate.owner)
    for token in (engine.token, api_token, engine.token[:-1], ""):
        engine.token = token
        assert error(engine.load()) == error(engine.send("GET", "/v1/config"))
        assert error(engine.load()) == (401, "NotAuthorized")


def test_the_query_of_a_load_is_planned_once(engine):
    ok(engine.create())
    ok(engine.load())
    plans = sql("SELECT sum(generic_plans), sum(custom_plans) FROM pg_prepared_statements")
    [(kept, made_afresh)] = plans
    assert (kept > 0, made_afresh) == (True, 0)
