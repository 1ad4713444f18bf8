"""For pages: what the latest census saw, where a check would take too long. No decision uses it."""

from governance.census.check import Check
from governance.decisions.plan import Guard
from governance.language.english import time_since
from governance.models import Census, Dataset, Finding

MAX_READ_LIVE = 1000


def too_many_to_read() -> bool:
    return Dataset.objects.tables()[MAX_READ_LIVE:].exists()


def last_seen(check: Check, name: str) -> Guard:
    """As of the census's start. As in a live guard, an accepted finding counts."""
    census = Census.objects.measured().first()
    if census is None or census.started_at is None:
        return Guard(name=name, passed=False, detail="No census has finished. Run one.")
    if (count := census.counts.get(check.kind)) is None:
        guard = Guard(name=name, passed=False, detail="Unknown, since something could not be read.")
    else:
        seen = Finding.objects.filter(kind=check.kind, last_seen__gte=census.started_at)
        guard = Guard.clear_of_rows(
            name,
            seen.worst_first().values_list("subject", flat=True) if count else seen.none(),
            yes="None was found.",
            no=f"{count} {check.kind} still open",
        )
    age = f"That is from the census of {time_since(census.started_at)} ago; a preview looks afresh."
    return guard.model_copy(update={"detail": f"{guard.detail} {age}", "as_of": census.started_at})
