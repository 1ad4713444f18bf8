from typing import Any

from django.core.management.base import CommandError
from django.core.management.commands import migrate
from django.db import connection

from governance.estate.attach.attaching import renew_views
from governance.estate.attach.carbon_schema import (
    make_schema,
    refuse_unattached_estate,
    revoke_from_public_roles,
)
from governance.refusals import Refusal


class Command(migrate.Command):
    def handle(self, *args: Any, **options: Any) -> None:
        try:
            refuse_unattached_estate()
            renew_views()
        except Refusal as refusal:
            raise CommandError(refusal) from None
        # PostgreSQL skips a missing schema in the search path, and would put Carbon's tables,
        # the record of migrations first, among the estate's.
        make_schema(connection.connection)
        try:
            super().handle(*args, **options)
        finally:
            revoke_from_public_roles()
