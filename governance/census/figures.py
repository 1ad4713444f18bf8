"""Numbers that are kept with each census, and are no fault in themselves."""

from contextlib import suppress
from typing import Any

from django.db.models import Count

from governance.census.checks.natives import native_routes
from governance.census.planes import Planes
from governance.models import Dataset, Usage
from storage.errors import StorageError
from storage.objects import open_store

HEADLINES = ("total_objects", "total_bytes", "data_bytes", "metadata_bytes", "tables")


def measure(planes: Planes, bucket: Usage | None) -> dict[str, Any]:
    by_substrate = Dataset.objects.live().values_list("storage_backend").annotate(Count("id"))
    return {
        "datasets_by_substrate": dict(by_substrate),
        "natives": len(planes.natives),
        "mirrors": len(planes.mirrors),
        "latent_pairs": sum(route.latent for _, _, route in native_routes(planes)),
        "storage": bucket and {name: getattr(bucket, name) for name in HEADLINES},
        "bucket": whereabouts(planes),
    }


def whereabouts(planes: Planes) -> dict[str, str | None]:
    known: dict[str, str | None] = {"location_hint": None, "jurisdiction": None}
    with suppress(StorageError):
        known["jurisdiction"] = open_store().jurisdiction
        known["location_hint"] = planes.fetch(open_store().region)
    return known
