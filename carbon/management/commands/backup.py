from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from carbon import backups
from carbon.management.base import CarbonCommand


class Command(CarbonCommand):
    help = "Write the database to a file, while Carbon runs. The bucket is not in it."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, help="a file that does not exist yet")

    def handle(self, *, file: Path, **options: Any) -> None:
        backups.dump(file)
        self.stdout.write(f"Wrote {file}. Keep CARBON_SECRET_KEY too, in another place.")
