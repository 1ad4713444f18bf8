from pathlib import Path
from typing import Any

from django.core.management import call_command
from django.core.management.base import CommandParser

from carbon import backups
from carbon.management.base import CarbonCommand
from governance.decisions.kinds.restores import record_restore
from governance.estate.attach.carbon_schema import revoke_from_public_roles
from governance.maintenance.restored_tables import rewrite_metadata_files
from storage.errors import StorageError


class Command(CarbonCommand):
    help = "Load a backup into an empty database, and hold back purges until an owner settles it."

    def add_arguments(self, parser: CommandParser) -> None:
        source = parser.add_mutually_exclusive_group(required=True)
        source.add_argument("file", nargs="?", type=Path, help="written by `carbon backup`")
        source.add_argument(
            "--already-loaded", action="store_true", help="another tool has put the database back"
        )

    def handle(self, *, file: Path | None, **options: Any) -> None:
        if file:
            backups.load(file)
            revoke_from_public_roles()
            self.stdout.write("Loaded. If this stops now, run it with --already-loaded.")
        call_command("migrate", verbosity=0)  # The backup may be of an earlier version.
        restore = record_restore()
        try:
            rewrite_metadata_files()
        except StorageError as error:
            self.stderr.write(f"{error}. Once the bucket answers, run it with --already-loaded.")
        self.stdout.write(
            f"Restored. The database knows nothing after {restore.knows_until:%Y-%m-%d %H:%M} UTC: "
            "revoke again any token or grant that was revoked since.\n"
            "Nothing is purged or expired until a settle-restore decision is approved."
        )
