"""How short and how long the settings may make the retention of records."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error

from governance.census.milestones.programmes import COUNTS_FOR
from governance.estate.event_triggers import KEPT_AT_LEAST
from governance.rollout.canaries import FRESH_FOR

LONGEST = timedelta(days=36_500)


def check_retention(**options: Any) -> list[CheckMessage]:
    shortest = {"KEEP_OBSERVATIONS": FRESH_FOR, "KEEP_HISTORY": COUNTS_FOR}
    if settings.KEEP_ACCESS_EVENTS:  # Zero keeps them for ever.
        shortest["KEEP_ACCESS_EVENTS"] = KEPT_AT_LEAST
    return [
        Error(f"CARBON_{name}_DAYS must be from {low.days} to {LONGEST.days}.", id="retention.E001")
        for name, low in shortest.items()
        if not low <= getattr(settings, name) <= LONGEST
    ]
