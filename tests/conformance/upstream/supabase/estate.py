"""The Supabase project with its tables in an outside catalog, where PyIceberg wrote them."""

import json
from uuid import uuid4

import pyarrow as pa
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField, StringType

from storage.catalog import Warehouse
from storage.objects import open_store
from tests.support.supabase import ROWS, SEALED, Supabase, columns

FIELDS = NestedField(1, "id", LongType(), required=True), NestedField(2, "nombre", StringType())
KEYED = Schema(*FIELDS, identifier_field_ids=[1])
WITH_ROW_ID = Schema(*FIELDS, NestedField(3, "__row_id", StringType()))
STRANDED = {"id": 3, "nombre": "Ávila"}
# What each dataset that has a reading holds. `medidas` has none.
VALUES = {
    "ventas": ROWS,
    "rutas": ROWS,
    "clientes": ROWS,
    "tarifas": ROWS,
    "socios": ROWS,
    "lecturas": [
        {"id": 1, "importe": 0.5, "dia": "2026-07-01", "cp": "28002"},
        {"id": 2, "importe": None, "dia": "2026-07-02", "cp": "08001"},
    ],
    "eventos": [{"id": 1, "etiquetas": ["a", "b"], "detalle": {"ok": True}}],
}


class OutsideEstate(Supabase):
    """It has three more datasets:

    tarifas   a native with a stranded row
    socios    a mirror whose table has the application's own `__row_id`
    medidas   PostgreSQL only, with "1.5" in an integer column
    """

    # Carbon's settings for the catalog and for sign-on, and the Node application's own.
    settings: dict[str, str]
    sign_on: dict[str, str] = {}

    def seed(self):
        self.warehouses = {}
        super().seed()
        self.dataset("tarifas", [STRANDED], in_iceberg=ROWS, metadata=SEALED)
        self.dataset("socios", ROWS, in_iceberg=[{**r, "__row_id": str(uuid4())} for r in ROWS])
        self.dataset("medidas", [{"id": "1"}, {"id": "1.5"}], columns=columns(id="integer"))
        return self

    def warehouse(self, name, prefix):
        warehouse = self.new_warehouse(name, prefix)
        self.warehouses[warehouse.id] = warehouse
        return warehouse

    def table(self, ref, rows):
        catalog, schema = self.open(ref), WITH_ROW_ID if "__row_id" in rows[0] else KEYED
        catalog.create_namespace_if_not_exists(ref.namespace)
        location = open_store().location(f"{self.warehouses[ref.warehouse_id].key_prefix}{uuid4()}")
        table = catalog.create_table((*ref.namespace, ref.name), schema, location)
        table.append(pa.Table.from_pylist(rows, schema.as_arrow()))

    def own_read(self, dataset_id, tenant):
        """By the application's template, with no help from Carbon."""
        ref = self.ref(dataset_id, tenant)
        table = self.open(ref).load_table((*ref.namespace, ref.name))
        return table.scan().to_arrow().sort_by("id").to_pylist()

    def open(self, ref):
        name = self.warehouses[ref.warehouse_id].name
        store = open_store().file_io_properties()
        return RestCatalog("own", warehouse=name, **self.pyiceberg, **store)


class OnApachesServer(OutsideEstate):
    def __init__(self, folder, url):
        super().__init__(folder)
        self.pyiceberg = {"uri": url}

    def new_warehouse(self, name, prefix):
        return Warehouse(uuid4(), name, prefix)

    @property
    def settings(self):
        named = (f"{w.name}={w.key_prefix}@{w.id}" for w in self.warehouses.values())
        return {
            "CARBON_CATALOG": "rest",
            "CARBON_CATALOG_URL": self.pyiceberg["uri"],
            "CARBON_CATALOG_CREDENTIAL": "",
            "CARBON_CATALOG_TOKEN_URL": "",
            "CARBON_CATALOG_WAREHOUSES": ",".join(named),
        }


class OnLakekeeper(OutsideEstate):
    """The application logs in as `client`, an `id:secret`, at the catalog's identity provider."""

    def __init__(self, folder, config, *, client, issuer, audience):
        super().__init__(folder)
        client_id, _, secret = client.partition(":")
        console, _, consoles_secret = config.login.credential.partition(":")
        self.sign_on = {
            "TOKEN_URL": config.token_url,
            "CLIENT_ID": client_id,
            "CLIENT_SECRET": secret,
        }
        self.pyiceberg = {
            "uri": config.url,
            "credential": config.admin_login.credential,
            "oauth2-server-uri": config.token_url,
            "scope": config.scope,
            "header.x-project-id": config.project,
            "header.X-Iceberg-Access-Delegation": "client-managed",
        }
        self.settings = {
            "CARBON_CATALOG": "lakekeeper",
            "CARBON_CATALOG_URL": config.url,
            "CARBON_CATALOG_CREDENTIAL": config.login.credential,
            "CARBON_CATALOG_ADMIN_CREDENTIAL": config.admin_login.credential,
            "CARBON_CATALOG_TOKEN_URL": config.token_url,
            "CARBON_CATALOG_SCOPE": config.scope,
            "CARBON_CATALOG_PROJECT": config.project,
            "CARBON_OIDC_ISSUER": issuer,
            "CARBON_OIDC_CLIENT_ID": console,
            "CARBON_OIDC_CLIENT_SECRET": consoles_secret,
            "CARBON_OIDC_AUDIENCE": audience,
            "CARBON_OIDC_GROUPS_CLAIM": "azp",  # So that the client needs no group to have a role.
            "CARBON_OIDC_ROLES": json.dumps({client_id: "operator"}),
        }

    def new_warehouse(self, name, prefix):
        return Supabase.warehouse(self, name, prefix)
