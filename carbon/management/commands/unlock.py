from typing import Any

from django.core.management.base import CommandParser

from carbon.management.base import CarbonCommand
from governance.access.lockouts import unlock


class Command(CarbonCommand):
    help = "Forget a person's failed logins, so that they can try again at once."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help="the name that they log in with")

    def handle(self, *, name: str, **options: Any) -> None:
        unlocked = unlock(name)
        self.stdout.write(f"{name} is unlocked." if unlocked else f"{name} has no failed logins.")
