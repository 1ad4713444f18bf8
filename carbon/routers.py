"""Keeps the built-in catalog on a connection of its own."""

from typing import Any

from django.db.models import Model


class CatalogRouter:
    """Routes the catalog's models outside Carbon's transaction, as an outside catalog would be."""

    def db_for_read(self, model: type[Model], **hints: Any) -> str:
        return "catalog" if model._meta.app_label == "catalog" else "default"

    db_for_write = db_for_read

    def allow_migrate(self, db: str, app_label: str, **hints: Any) -> bool:
        return db == "default"
