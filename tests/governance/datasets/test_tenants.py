import pytest
from django.db import DatabaseError

from governance.datasets.tenants import create_tenant
from governance.refusals import Forbidden, Invalid, NameTaken
from storage.catalog import open_catalog
from tests.support.estate import everything, sql


def test_a_tenant_comes_with_a_granted_warehouse_that_its_registry_names(estate):
    registry = create_tenant("north", "North", actor=estate.owner).registry

    assert open_catalog().warehouse(registry.warehouse_id).key_prefix == registry.key_prefix
    assert registry.dedicated_storage


@pytest.mark.parametrize(
    ("slug", "actor", "refusal"),
    [("north", "operator", Forbidden), ("east", "owner", NameTaken), ("A/b", "owner", Invalid)],
)
def test_a_refused_tenant_leaves_nothing(estate, slug, actor, refusal):
    before = everything()
    with pytest.raises(refusal):
        create_tenant(slug, "North", actor=getattr(estate, actor))
    assert everything() == before


def test_a_registry_that_refuses_the_row_leaves_no_warehouse(estate):
    before = everything()
    sql("ALTER TABLE tenant_warehouses ADD CONSTRAINT frozen CHECK (false) NOT VALID")
    try:
        with pytest.raises(DatabaseError):
            create_tenant("north", "North", actor=estate.owner)
    finally:
        sql("ALTER TABLE tenant_warehouses DROP CONSTRAINT frozen")
    assert everything() == before
