"""The fields, base class and triggers that the models share."""

import uuid
from typing import Any

import pgtrigger
from django.db import models
from django.db.models import Func
from django.db.models.lookups import BuiltinLookup

from storage.messages import SEPARATOR, pack, unpack


class Clock(Func):
    """The time now. `now()` stands still within a transaction, and would misorder its writes."""

    template = "clock_timestamp()"
    output_field = models.DateTimeField()
    allowed_default = True


class MessageField(models.TextField[str, str]):
    """Text that may be a message. Its id and params are stored after the English."""

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        return super().get_db_prep_save(pack(value), connection)

    def from_db_value(self, value: str | None, *context: Any) -> Any:
        return unpack(value)

    def get_lookup(self, lookup_name: str) -> Any:
        """Makes Django's lookups see the English alone. A trigger's condition sees it all."""
        lookup = super().get_lookup(lookup_name)
        if lookup and issubclass(lookup, BuiltinLookup):
            return lambda stored, wanted: lookup(English(stored), wanted)
        return lookup


class English(Func):
    template = f"split_part(%(expressions)s, chr({ord(SEPARATOR)}), 1)"
    output_field = models.TextField()


class MessageJSONField(models.JSONField[Any, Any]):
    """JSON in which any string may be a message, stored as in a `MessageField`."""

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        return super().get_db_prep_save(pack(value), connection)

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return unpack(super().from_db_value(value, expression, connection))


class Base(models.Model):
    """A model that is named by its primary key, unless it says otherwise."""

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return str(self.pk)


class Identified(Base):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)

    class Meta:
        abstract = True


# Estate tables may be views over an owner's, so nothing refers to them by a database constraint.
LOOSE: dict[str, Any] = {"on_delete": models.DO_NOTHING, "db_constraint": False}


def append_only() -> list[pgtrigger.Trigger]:
    return [
        pgtrigger.Protect(name="append_only", operation=pgtrigger.Update | pgtrigger.Delete),
        pgtrigger.Trigger(
            name="never_truncated",
            when=pgtrigger.Before,
            operation=pgtrigger.Truncate,
            level=pgtrigger.Statement,
            func="RAISE EXCEPTION '% is append-only', TG_TABLE_NAME;",
        ),
    ]
