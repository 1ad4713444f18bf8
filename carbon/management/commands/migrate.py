from typing import Any

from django.core.management.base import CommandError
from django.core.management.commands import migrate
from django.db import connection

from governance.estate.attach import attaching, carbon_schema
from governance.refusals import Refusal


class Command(migrate.Command):
    def handle(self, *args: Any, **options: Any) -> None:
        try:
            carbon_schema.refuse_unattached_estate()
            attaching.renew_views()
        except Refusal as refusal:
            raise CommandError(refusal) from None
        # PostgreSQL skips a missing schema in the search path, and would put Carbon's tables,
        # the record of migrations first, among the estate's.
        carbon_schema.make_schema(connection.connection)
        try:
            super().handle(*args, **options)
        finally:
            carbon_schema.revoke_from_public_roles()
