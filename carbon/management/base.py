"""The base of Carbon's short management commands."""

from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import DatabaseError

from carbon.local.errors import StackError
from governance.refusals import Refusal
from storage.errors import StorageError


class CarbonCommand(BaseCommand):
    """Reports an expected failure by its message, with no traceback."""

    requires_system_checks = []  # They import every view.

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except (Refusal, StackError, StorageError, OSError, DatabaseError) as error:
            raise CommandError(error) from None
