from uuid import uuid4

import pytest

from storage.catalog import TableRef, open_catalog_as_admin
from storage.tables.table import IcebergTable, table_definition


@pytest.fixture
def catalog(planes):
    return open_catalog_as_admin()


@pytest.fixture
def create(catalog):
    warehouse = catalog.create_warehouse("lakehouse", "warehouse/")

    def create(shape, properties=None, **definition):
        ref = TableRef(warehouse.id, ("tests",), uuid4().hex)
        definition = table_definition(shape, properties or {}) | definition
        return IcebergTable(catalog, catalog.create_table(ref, definition))

    return create
