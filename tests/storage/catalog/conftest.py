import pytest
from django.conf import settings

from storage.catalog import TableRef, open_catalog, open_catalog_as_admin
from tests.storage.catalog.examples import definition


@pytest.fixture
def backend(planes):
    """Which catalog the settings name. The same tests run over each upstream, in its place."""
    return "builtin"


@pytest.fixture
def admin(backend):
    return open_catalog_as_admin()


@pytest.fixture
def catalog(backend):
    return open_catalog()


@pytest.fixture
def warehouse(admin):
    created = admin.create_warehouse("main", "prod/main/")
    admin.grant(created.id, settings.CATALOG_IDENTITY)
    return created


@pytest.fixture
def second_warehouse(admin):
    return admin.create_warehouse("second", "prod/second/")


@pytest.fixture
def ref(warehouse):
    return TableRef(warehouse.id, ("sales", "eu"), "orders")


@pytest.fixture
def table(catalog, ref):
    return catalog.create_table(ref, definition())
