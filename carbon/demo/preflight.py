"""The demo plants faults, so it is built only where nobody keeps anything."""

from django.apps import apps
from django.conf import settings
from django.db import connection

from governance.models import Principal
from governance.refusals import Invalid
from storage.catalog import open_catalog_as_admin
from storage.objects import open_store

OUTSIDE_CARBONS_SCHEMA = """
    SELECT schemaname, tablename FROM pg_tables
    WHERE schemaname NOT IN (%s, 'information_schema') AND schemaname !~ '^pg_' ORDER BY 1, 2
"""


def require_vacant_index() -> None:
    estate = {
        ("public", model._meta.db_table): model
        for model in apps.get_app_config("governance").get_models()
        if not model._meta.managed
    }
    with connection.cursor() as cursor:
        cursor.execute(OUTSIDE_CARBONS_SCHEMA, [settings.CARBON_SCHEMA])
        tables = cursor.fetchall()
    for schema, name in tables:
        if (schema, name) not in estate:
            raise _occupied(f"The database has a table that is not Carbon's, {schema}.{name}")
        if estate[schema, name]._default_manager.exists():
            raise _occupied(f"The database already has rows in {name}")
    if principal := Principal.objects.exclude(kind=Principal.Kind.SYSTEM).first():
        raise _occupied(f"The database already has the principal {principal}")


def require_vacant_lake() -> None:
    catalog, store = open_catalog_as_admin(), open_store()
    for warehouse in catalog.warehouses():
        # A plain setup that was cut short leaves the shared warehouse, empty.
        shared = warehouse.name == settings.SHARED_WAREHOUSE
        if not (shared and warehouse.key_prefix == settings.SHARED_PREFIX):
            raise _occupied(f"The catalog already has the warehouse {warehouse.name}")
        if any(catalog.tables(warehouse.id)) or any(catalog.dropped_tables(warehouse.id)):
            raise _occupied(f"The catalog already has tables in {warehouse.name}")
    if stored := next(store.list(store.location("")), None):
        raise _occupied(f"The bucket already holds {store.location(stored.key)}")


def _occupied(what: str) -> Invalid:
    return Invalid(
        f"{what}. The demo needs an empty database and an empty bucket, so nothing was changed. "
        "Use another CARBON_HOME, and leave CARBON_DATABASE_URL and CARBON_S3_* unset."
    )
