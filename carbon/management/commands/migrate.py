from typing import Any

from django.conf import settings
from django.core.management.commands import migrate
from django.db import connection


class Command(migrate.Command):
    def handle(self, *args: Any, **options: Any) -> None:
        # PostgreSQL skips a missing schema in the search path, and would put Carbon's tables,
        # the record of migrations first, among the estate's.
        with connection.cursor() as cursor:
            cursor.execute(f"CREATE SCHEMA IF NOT EXISTS {settings.CARBON_SCHEMA}")
        super().handle(*args, **options)
