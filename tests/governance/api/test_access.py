"""Tenants, principals, grants and tokens over REST."""

import logging

import pytest

from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.datasets.tenants import create_schema
from governance.models import ApiToken, AuditRecord, Grant, IdempotentRequest, Privilege
from tests.support.estate import COLUMNS, Api, refusal


def patch(api, path, body):
    return api.client.patch(f"/api/v1{path}", body, "application/json")


def delete(api, path):
    return api.client.delete(f"/api/v1{path}")


def made(response):
    assert response.status_code == 201, response.content
    return response.json()


def listed(api, path, field, **query):
    return [each[field] for each in api.get(path, **query).json()["results"]]


@pytest.fixture
def owner(estate):
    return estate.api(estate.owner)


def test_a_customer_is_onboarded_and_shut_out_without_the_console(owner):
    tenant = made(owner.post("/tenants", {"slug": "north", "name": "Norte"}))
    made(owner.post("/principals", {"name": "north.app", "kind": "service"}))
    creating = {"principal": "north.app", "privilege": "CREATE", "workspace": "north"}
    held = made(owner.post("/grants", creating))
    token = made(owner.post("/tokens", {"principal": "north.app", "name": "backend"}))
    app, birth = Api(token["token"]), {"workspace": "north", "name": "a", "columns": COLUMNS}

    assert tenant["dedicated_storage"] is True
    assert app.get("/tenants").json()["results"] == [tenant] == [app.get("/tenants/north").json()]
    assert listed(app, "/principals", "name") == ["north.app"]
    assert listed(app, "/tokens", "id") == [token["id"]]
    assert app.get("/grants").json()["results"] == [held] == [made(owner.post("/grants", creating))]
    made(app.post("/objects", birth))

    assert delete(owner, f"/grants/{held['id']}").status_code == 204
    assert refusal(app.post("/objects", birth | {"name": "b"})) == (403, "cross-workspace")
    assert delete(owner, f"/tokens/{token['id']}").status_code == 204
    assert refusal(app.get("/objects")) == (401, "unauthenticated")
    assert owner.get(f"/tokens/{token['id']}").json()["revoked_at"]


def test_a_secret_is_shown_once_and_a_repeat_issues_no_second_token(owner, caplog):
    caplog.set_level(logging.DEBUG)
    asked = {"principal": "east-app", "name": "once", "lifetime_days": 1}
    answer = owner.post("/tokens", asked, key="k")
    first, again = made(answer), made(owner.post("/tokens", asked, key="k"))

    assert answer["Cache-Control"] == "no-store"
    assert again == first | {"token": None}
    assert ApiToken.objects.filter(name="once").count() == 1
    assert Api(first["token"]).get("/objects").status_code == 200
    kept = [bytes(each.body) for each in IdempotentRequest.objects.all()]
    kept += [*AuditRecord.objects.values(), *ApiToken.objects.values(), caplog.text]
    assert first["token"] not in str([*kept, owner.get("/tokens").content])


def test_no_route_goes_round_a_decision(estate, owner):
    before = AuditRecord.objects.count()
    answers = [
        owner.post("/principals", {"name": "third", "kind": "person", "role": "owner"}),
        patch(owner, "/principals/viewer", {"role": "owner"}),
        patch(owner, "/principals/second-owner", {"role": None}),
        patch(owner, "/principals/second-owner", {"is_active": False}),
        delete(owner, "/principals/second-owner"),
        owner.post("/tokens", {"principal": "second-owner", "name": "second signature"}),
    ]
    assert [refusal(each) for each in answers] == [(403, "forbidden")] * len(answers)
    for answer in (
        patch(owner, "/tenants/east", {"dedicated_storage": False}),
        delete(owner, "/tenants/east"),
    ):
        assert refusal(answer) == (405, "method-not-allowed")
        assert "relocate-tenant" in answer.json()["detail"]
    assert AuditRecord.objects.count() == before


def test_a_change_keeps_what_it_does_not_name(estate, owner):
    made(owner.post("/principals", {"name": "analysts", "kind": "group"}))
    app = estate.api()

    def changed(**body):
        now = patch(owner, "/principals/east-app", body).json()
        return now["role"], now["is_active"], now["groups"]

    assert changed(role="viewer") == ("viewer", True, [])
    assert changed(groups=["analysts"]) == ("viewer", True, ["analysts"])
    assert listed(owner, "/principals", "name", group="analysts") == ["east-app"]
    assert delete(owner, f"/principals/{estate.app.id}").status_code == 204
    assert changed(role=None) == (None, False, ["analysts"])
    assert refusal(app.get("/objects")) == (401, "unauthenticated")
    assert refusal(owner.post("/tokens", {"principal": "east-app", "name": "n"}))[0] == 400
    assert changed(is_active=True, groups=[]) == (None, True, [])


def test_a_grant_is_on_the_last_level_that_is_named(estate, owner):
    sales = create_schema(estate.east.catalogs.get(), "sales", actor=estate.owner)
    plain = estate.create("orders", storage_backend="postgres")
    other = estate.create("orders", storage_backend="postgres", schema="sales")

    for where, expected in [
        ({"object": None}, ("workspace", None, None, None)),
        ({"catalog": "main"}, ("catalog", "main", None, None)),
        ({"schema": "sales"}, ("schema", "main", "sales", None)),
        ({"schema": str(sales.id)}, ("schema", "main", "sales", None)),
        ({"object": "orders"}, ("dataset", "main", "default", str(plain.id))),
        ({"schema": "sales", "object": "orders"}, ("dataset", "main", "sales", str(other.id))),
        ({"object": str(other.id)}, ("dataset", "main", "sales", str(other.id))),
    ]:
        asked = {"principal": "viewer", "privilege": "DESCRIBE", "workspace": "east", **where}
        held = made(owner.post("/grants", asked))
        assert tuple(map(held.get, ("scope", "catalog", "schema", "object"))) == expected


def test_a_manager_sees_and_grants_only_beneath_what_it_manages(estate):
    sales = create_schema(estate.east.catalogs.get(), "sales", actor=estate.owner)
    inside = estate.create("inside", storage_backend="postgres", schema="sales")
    outside = estate.create("outside", storage_backend="postgres")
    western = estate.create(storage_backend="postgres", workspace="west", actor=estate.west_app)
    manager = create_principal("manager", "service", actor=estate.owner)
    grant(manager, [Privilege.MANAGE], sales, actor=estate.owner)
    for dataset in (inside, outside):
        grant(estate.viewer, [Privilege.TABLE_READ_DATA], dataset, actor=estate.owner)
    api = estate.api(manager)
    asked = {"principal": "operator", "privilege": "TABLE_READ_DATA", "workspace": "east"}

    assert listed(api, "/grants", "object") == [None, str(inside.id)]
    hidden = Grant.objects.get(scope_id=outside.id)
    assert refusal(delete(api, f"/grants/{hidden.id}")) == (404, "not-found")
    made(api.post("/grants", asked | {"object": str(inside.id)}))
    for principal in ("operator", "nobody"):
        assert refusal(api.post("/grants", asked | {"principal": principal})) == (403, "forbidden")
    for name in ("outside", "absent", str(western.id)):
        answer = api.post("/grants", asked | {"object": name}).json()
        assert answer["detail"] == f"east has nothing there named {name!r}."


def test_bad_input_is_refused_by_the_name_of_its_field(estate, owner):
    granting = {"principal": "viewer", "privilege": "DESCRIBE", "workspace": "east"}
    for path, body, field in [
        ("/tenants", {"slug": "No", "name": "n"}, "slug"),
        ("/tenants", {"slug": "east", "name": "n"}, "slug"),
        ("/principals", {"name": "a b", "kind": "person"}, "name"),
        ("/principals", {"name": "viewer", "kind": "person"}, "name"),
        ("/principals", {"name": "a", "kind": "system"}, "kind"),
        ("/principals", {"name": "a", "kind": "group", "role": "viewer"}, "role"),
        ("/grants", granting | {"principal": "nobody"}, "principal"),
        ("/grants", granting | {"principal": "carbon"}, "principal"),
        ("/grants", granting | {"object": ""}, "object"),
        ("/grants", granting | {"table": "orders"}, "table"),
        ("/tokens", {"principal": "viewer", "name": "n", "lifetime_days": 367}, "lifetime_days"),
    ]:
        for key in (None, "k"):
            answer = owner.post(path, body, key=key)
            assert (answer.status_code in (400, 409), *answer.json()["fields"]) == (True, field)
    assert refusal(estate.api().post("/tokens", {"principal": "nobody", "name": "n"}))[0] == 403
