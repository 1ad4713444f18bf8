"""What is stored must not depend on the language of whoever caused it."""

from datetime import datetime

from django.utils import timesince, translation


def time_since(then: datetime, now: datetime | None = None) -> str:
    with translation.override("en"):
        return timesince.timesince(then, now, depth=1).replace("\xa0", " ")
