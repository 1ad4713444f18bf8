from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from carbon.home import Home
from carbon.local import logins
from governance.access.principals import reset_password
from governance.refusals import Refusal


class Command(BaseCommand):
    help = "Give a person a new random password, and print it."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help="the name that they log in with")

    def handle(self, *, name: str, **options: Any) -> None:
        try:
            password = reset_password(name)
        except Refusal as refusal:
            raise CommandError(refusal) from None
        self.stdout.write(password)
        logins.remember(Home.current(), name, password)
