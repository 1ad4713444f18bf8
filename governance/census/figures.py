"""Numbers that are kept with each census, and are no fault in themselves."""

from typing import Any

from django.db.models import Count

from governance.census.checks.exposure import native_routes
from governance.census.planes import Planes
from governance.models import Dataset


def measure(planes: Planes) -> dict[str, Any]:
    by_substrate = Dataset.objects.live().values_list("storage_backend").annotate(Count("id"))
    return {
        "datasets_by_substrate": dict(by_substrate),
        "natives": len(planes.natives),
        "mirrors": len(planes.mirrors),
        "latent_pairs": sum(route.latent for _, _, route in native_routes(planes)),
    }
