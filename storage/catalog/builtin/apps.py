from django.apps import AppConfig


class CatalogConfig(AppConfig):
    name = "storage.catalog.builtin"
    label = "catalog"
