from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import DatabaseError

from carbon import backups
from carbon.local.errors import StackError
from governance.refusals import Refusal


class Command(BaseCommand):
    help = "Write the database to a file, while Carbon runs. The bucket is not in it."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, help="a file that does not exist yet")

    def handle(self, *, file: Path, **options: Any) -> None:
        try:
            backups.dump(file)
        except (Refusal, StackError, OSError, DatabaseError) as error:
            raise CommandError(error) from None
        self.stdout.write(f"Wrote {file}. Keep CARBON_SECRET_KEY too, in another place.")
