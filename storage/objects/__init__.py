"""The bucket: locations, and the bytes at them."""

from storage.objects.listing import StoredObject
from storage.objects.locations import contains, overlaps
from storage.objects.store import ObjectStore, open_store

__all__ = ["ObjectStore", "StoredObject", "contains", "open_store", "overlaps"]
