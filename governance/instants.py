"""A form field and a filter that take an ISO 8601 time."""

from datetime import UTC, datetime
from typing import Any

from django.core.exceptions import ValidationError
from django_filters import IsoDateTimeFilter
from django_filters.fields import IsoDateTimeField

from storage.messages import _


class InstantField(IsoDateTimeField):
    """Converts the time to UTC, since ISO 8601 has offsets that PostgreSQL does not take."""

    def to_python(self, value: Any) -> datetime | None:
        instant: datetime | None = super().to_python(value)
        try:
            return instant and instant.astimezone(UTC)
        except OverflowError:
            raise ValidationError(_("In UTC, the year must be from 1 to 9999.")) from None


class InstantFilter(IsoDateTimeFilter):
    field_class = InstantField
