from django.db import connection
from django.test.utils import CaptureQueriesContext

from governance.access.grants import ByRole, grant, who_can
from governance.access.principals import create_principal
from governance.access.privileges import holds
from governance.datasets.namespaces import create_namespace
from governance.models import Principal, Privilege
from governance.vending.credentials import data_privilege
from tests.support.credentials import READ, WRITE


def test_vending_and_its_explanation_agree_with_the_grants(estate):
    def principal(name, privilege=None, on=None, *, kind="service", groups=(), active=True):
        made = create_principal(name, kind, actor=estate.owner)
        made.groups.set(groups)
        if privilege:
            grant(made, [privilege], on, actor=estate.owner)
        Principal.objects.filter(id=made.id).update(is_active=active)
        return made

    table = estate.create()
    analysts = principal("analysts", READ, table.schema, kind="group")
    disbanded = principal("disbanded", WRITE, table, kind="group", active=False)
    principal("both", WRITE, table.schema.catalog, groups=[analysts])
    principal("member", groups=[analysts, disbanded])
    principal("retired", WRITE, table, groups=[analysts], active=False)
    principal("manager", Privilege.MANAGE, table)
    principal("neighbour", WRITE, estate.create("other"))
    everyone = list(Principal.objects.order_by("name"))

    for each in everyone:
        most = next((p for p in (WRITE, READ) if holds(each, p, table)), None)
        with CaptureQueriesContext(connection) as queries:
            assert data_privilege(each, table) == most, each
        assert len(queries) <= 1
    for privilege in Privilege:
        with CaptureQueriesContext(connection) as queries:
            holders = {holder.principal for holder in who_can(privilege, table)}
        assert len(queries) <= 3
        assert holders == {each for each in everyone if holds(each, privilege, table)}

    why = {holder.principal.name: holder.reasons for holder in who_can(READ, table)}
    assert [(each.grant.privilege, each.on, each.group) for each in why["both"]] == [
        (READ, table.schema, analysts),
        (WRITE, table.schema.catalog, None),
    ]
    why = {holder.principal.name: holder.reasons for holder in who_can(Privilege.DESCRIBE, table)}
    assert why["viewer"] == (ByRole("viewer"),)


def test_a_grant_on_an_outer_namespace_is_a_reason_too(estate):
    catalog = estate.east.catalogs.get()
    inner = create_namespace(catalog, ["ops", "crews"], {}, actor=estate.app)
    outer = catalog.schemas.get(name="ops")
    grant(estate.viewer, ["TABLE_READ_DATA"], outer, actor=estate.owner)

    holders = who_can("TABLE_READ_DATA", estate.create(schema=str(inner.id)))

    assert {each.principal: each.reasons[0].on for each in holders}[estate.viewer] == outer
