from typing import Any

from django.apps import AppConfig
from django.db import connections
from django.db.models.signals import post_migrate

_CAN_GAIN_LZ4 = """
    SELECT FROM pg_attribute, pg_settings
    WHERE attrelid = to_regclass('catalog_table') AND attname = 'metadata_text'
      AND attcompression = '' AND name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)
"""


class CatalogConfig(AppConfig):
    name = "storage.catalog.builtin"
    label = "catalog"

    def ready(self) -> None:
        post_migrate.connect(_compress_quickly, self)


def _compress_quickly(using: str, **details: Any) -> None:
    """Turns on LZ4 where the server has it: the default takes most of a large commit's time."""
    with connections[using].cursor() as cursor:
        cursor.execute(_CAN_GAIN_LZ4)
        if cursor.rowcount:
            cursor.execute("ALTER TABLE catalog_table ALTER metadata_text SET COMPRESSION lz4")
