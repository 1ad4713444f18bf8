import pytest
from django.conf import settings

from storage.catalog import TableRef, open_catalog, open_catalog_as_admin
from tests.storage.catalog.examples import definition


@pytest.fixture
def admin(planes):
    return open_catalog_as_admin()


@pytest.fixture
def catalog(planes):
    return open_catalog()


@pytest.fixture
def warehouse(admin):
    created = admin.create_warehouse("main", "prod/main/")
    admin.grant(created.id, settings.CATALOG_IDENTITY)
    return created


@pytest.fixture
def ref(warehouse):
    return TableRef(warehouse.id, ("sales", "eu"), "orders")


@pytest.fixture
def table(catalog, ref):
    return catalog.create_table(ref, definition())
