import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.db import transaction

from carbon.demo import intent
from carbon.home import Logins, write_private
from carbon.management.base import CarbonCommand
from governance import locks
from governance.access.principals import active_owners, create_first_owners, new_password
from governance.access.tokens import issue_token
from governance.datasets.tenants import take_over
from governance.estate.attach.carbon_schema import has_every_view
from governance.estate.attachment import current_mode
from governance.models import Installation, Phase


class Command(CarbonCommand):
    help = "Create the installation and its first owner, unless that is done already."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--demo", action="store_true", help="build the demo estate")
        parser.add_argument(
            "--logins", type=Path, metavar="FILE", help="write the logins here, and not to stdout"
        )

    def handle(self, *, demo: bool, logins: Path | None, **options: Any) -> None:
        with locks.session_lock(locks.Lock.SETUP, wait=True):
            self._set_up(demo, partial(self._hand_over, file=logins))

    def _set_up(self, demo: bool, hand_over: Callable[[Logins], None]) -> None:
        if current_mode() and not demo:
            if not (Installation.objects.exists() and has_every_view()):
                raise CommandError("The attach is not whole. Run `carbon estate attach` again.")
            if not active_owners().exists():
                with transaction.atomic():
                    hand_over(_first_owner())
        elif current_mode() or Installation.objects.exists():
            if demo and not intent.is_recorded():
                raise CommandError(
                    "This installation is not a demo, and the demo is never mixed into one. "
                    "Start it without --demo, or use another CARBON_HOME for the demo."
                )
        elif demo or intent.is_recorded():
            from carbon.demo.build import build  # Late: it brings in Arrow and PyIceberg.

            build(hand_over)
        else:
            # Handed over before the commit: a crash may void the logins, but cannot lose them.
            with transaction.atomic():
                take_over(Phase.P5)
                hand_over(_first_owner())

    def _hand_over(self, logins: Logins, file: Path | None) -> None:
        if file is None:
            self.stdout.write(json.dumps(logins, indent=2))
            self.stdout.flush()
            return
        try:
            write_private(file, logins)
        except OSError as error:
            raise CommandError(f"Cannot write the logins to {file}: {error.strerror}.") from None


def _first_owner() -> Logins:
    password = new_password()
    [owner] = create_first_owners({"owner": password})
    return {"owner": {"password": password, "token": issue_token(owner, "setup", actor=owner)}}
