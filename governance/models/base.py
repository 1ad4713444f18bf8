"""The fields, base class and triggers that the models share."""

import uuid
from typing import Any

import pgtrigger
from django.db import models
from django.db.models import Func


class Clock(Func):
    """The time now. `now()` stands still within a transaction, and would misorder its writes."""

    template = "clock_timestamp()"
    output_field = models.DateTimeField()
    allowed_default = True


class Identified(models.Model):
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
