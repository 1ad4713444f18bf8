from typing import Any

from django.core.management.base import CommandParser

from carbon.home import Home
from carbon.local import logins
from carbon.management.base import CarbonCommand
from governance.access.principals import reset_password


class Command(CarbonCommand):
    help = "Give a person a new random password, and print it."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help="the name that they log in with")

    def handle(self, *, name: str, **options: Any) -> None:
        password = reset_password(name)
        self.stdout.write(password)
        logins.remember(Home.current(), name, password)
