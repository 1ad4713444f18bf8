"""What any catalog must do, over Apache Iceberg's RESTCatalogServer."""

import pytest

from storage.catalog.config import Upstream, parse_warehouses
from storage.errors import Unsupported
from tests.storage.catalog.conftest import admin, catalog, ref, table  # noqa: F401
from tests.storage.catalog.test_adoption import *  # noqa: F403
from tests.storage.catalog.test_concurrency import *  # noqa: F403
from tests.storage.catalog.test_moves import *  # noqa: F403
from tests.storage.catalog.test_tables import *  # noqa: F403

WAREHOUSES = parse_warehouses("main=prod/main/,second=prod/second/")


@pytest.fixture
def backend(outside, settings):
    settings.CATALOGS = (Upstream(outside, warehouses=WAREHOUSES, seconds=120),)
    return "rest"


@pytest.fixture
def warehouse():
    return WAREHOUSES[0]


@pytest.fixture
def second_warehouse():
    return WAREHOUSES[1]


def test_grants_and_warehouses_are_not_managed(admin, warehouse):  # noqa: F811
    assert (admin.warehouses(), admin.grantees(warehouse.id)) == (list(WAREHOUSES), {"carbon"})
    for call in (
        lambda: admin.create_warehouse("new", "new/"),
        lambda: admin.delete_warehouse(warehouse.id),
        lambda: admin.grant(warehouse.id, "friend"),
        lambda: admin.revoke(warehouse.id, "rival"),
    ):
        with pytest.raises(Unsupported, match="Iceberg REST has no way"):
            call()
