"""Finds the rows whose location overlaps a location."""

from django.db.models import Q

from storage.objects.locations import parse


def overlapping(location: str, column: str = "location") -> Q:
    """Those that hold it, equal it or lie inside it."""
    place = parse(location)
    folders = [
        "/".join([f"s3://{place.bucket}", *place.segments[:depth]])
        for depth in range(len(place.segments) + 1)
    ]
    holding = [*folders, *(f"{folder}/" for folder in folders)]
    return Q((f"{column}__in", holding)) | Q((f"{column}__startswith", f"{folders[-1]}/"))
