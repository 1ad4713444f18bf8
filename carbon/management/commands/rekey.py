from typing import Any

from django.core.management.base import BaseCommand, CommandError

from governance.vending.vault import rekey


class Command(BaseCommand):
    help = "Encrypt every stored secret again under CARBON_SECRET_KEY, so that old keys can go."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        rekeyed = rekey()
        self.stdout.write(f"Secrets now under the current key: {rekeyed.moved}.")
        if rekeyed.unreadable:
            raise CommandError(
                f"Secrets that no key opens: {rekeyed.unreadable}. "
                "Add their key to CARBON_SECRET_KEY_FALLBACKS, and run this again."
            )
