from typing import Any

from django.core.management.base import CommandError

from carbon.management.base import CarbonCommand
from governance.vending.vault import rekey


class Command(CarbonCommand):
    help = "Encrypt every stored secret again under CARBON_SECRET_KEY, so that old keys can go."

    def handle(self, **options: Any) -> None:
        moved, unreadable = rekey()
        self.stdout.write(f"Secrets now under the current key: {moved}.")
        if unreadable:
            raise CommandError(
                f"Secrets that no key opens: {unreadable}. "
                "Add their key to CARBON_SECRET_KEY_FALLBACKS, and run this again."
            )
