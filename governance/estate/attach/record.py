"""What an attached Carbon last saw of the estate, kept for the console."""

from typing import Any

import orjson
from django.db import connection
from django.utils import timezone
from django.utils.dateparse import parse_datetime


def remember(**parts: object) -> None:
    """Replaces those parts, each with the time."""
    now = timezone.now()
    document = {name: {"at": now, "seen": part} for name, part in parts.items()}
    with connection.cursor() as cursor:
        cursor.execute(
            "UPDATE carbon.estate_attachment SET seen = seen || %s::jsonb",
            [orjson.dumps(document).decode()],
        )


def recall() -> dict[str, Any]:
    """Each part by its name, and its time by `<name>_at`."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT seen::text FROM carbon.estate_attachment")
        parts = orjson.loads(cursor.fetchone()[0])
    times = {f"{name}_at": parse_datetime(part["at"]) for name, part in parts.items()}
    return times | {name: part["seen"] for name, part in parts.items()}
