from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from governance.access.lockouts import unlock
from governance.refusals import Refusal


class Command(BaseCommand):
    help = "Forget a person's failed logins, so that they can try again at once."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help="the name that they log in with")

    def handle(self, *, name: str, **options: Any) -> None:
        try:
            unlocked = unlock(name)
        except Refusal as refusal:
            raise CommandError(refusal) from None
        self.stdout.write(f"{name} is unlocked." if unlocked else f"{name} has no failed logins.")
