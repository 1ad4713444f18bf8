"""What `carbon web`, `worker` and `scheduler` share."""

import os
from abc import abstractmethod
from argparse import ArgumentTypeError
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from carbon.services import Service

NEEDED = ("CARBON_SECRET_KEY", "CARBON_BROKER_URL")


class ServiceCommand(BaseCommand):
    """Refuses bad settings, but not a server that is down: the service waits for that."""

    requires_system_checks = ["settings"]

    @abstractmethod
    def service(self, **options: Any) -> Service: ...

    def handle(self, **options: Any) -> None:
        if missing := [variable for variable in NEEDED if not os.getenv(variable)]:
            raise CommandError(f"Set {' and '.join(missing)}.")
        try:
            self.service(**options).become()
        except OSError as error:
            raise CommandError(f"Cannot start: {error}") from None


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
