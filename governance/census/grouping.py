"""Turns stray objects into results: one each while they are few, and one for all when many."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from governance.census.acceptances import AcceptedObjects
from governance.census.check import CheckResult, Facts, Subject
from governance.census.counters import MAX_NAMED, StrayObjects, object_hash, storable_key
from storage.messages import _
from storage.objects import StoredObject, open_store

MAX_NAMED_OF_A_KIND = 1000


def results(
    strays: StrayObjects, folder: Subject, summary: str, catalog: Facts, accepted: AcceptedObjects
) -> Iterator[CheckResult]:
    """Yields the results for one table or prefix, `folder`, whose key is its location.

    What an owner has accepted stays the finding that it was, and nothing joins it.
    """

    def of_one(stored: StoredObject, group: Subject | None) -> CheckResult:
        key, members = storable_key(stored), [object_hash(stored)]
        facts = {"key": key, "size": stored.size, "modified_at": stored.modified_at.isoformat()}
        subject = replace(folder, key=open_store().location(key), name=key)
        return CheckResult(subject, summary, {}, catalog, facts, group=group, members=members)

    for key, kept in strays.accepted.items():
        single = of_one(kept.first[0], None)
        if single.subject.key == key:
            yield single
        else:
            yield _of_many(replace(folder, key=key), kept.members, kept.size, catalog)
    group = replace(folder, key=f"{folder.key.rstrip('/')}/*")
    while group.key in accepted.findings:
        group = replace(group, key=f"{group.key}*")
    if strays.too_many_to_name:
        yield _of_many(group, strays.members, strays.size, catalog)
    else:
        yield from (of_one(stored, group) for stored in strays.first)


def is_group_key(key: str) -> bool:
    return key.endswith("*") and key.rstrip("*").endswith("/")


def regroup(results: list[CheckResult]) -> list[CheckResult]:
    """Groups the results of several parts again, since together they may be too many to name."""
    groups: dict[Subject | None, list[CheckResult]] = defaultdict(list)
    for result in results:
        groups[result.group].append(result)
    regrouped = groups.pop(None, [])
    named = sum(each.group not in (None, each.subject) for each in results)
    for group, alike in groups.items():
        assert group
        too_many = named > MAX_NAMED_OF_A_KIND or sum(each.weight for each in alike) > MAX_NAMED
        if too_many or any(each.subject == group for each in alike):
            size = sum(each.bucket["size"] for each in alike)
            members = [member for each in alike for member in each.members]
            regrouped.append(_of_many(group, members, size, alike[0].catalog))
        else:
            regrouped += alike
    return regrouped


def _of_many(group: Subject, members: list[int], size: int, catalog: Facts) -> CheckResult:
    prefix = group.key.removeprefix(open_store().location("")).rstrip("*")
    count = len(members)
    summary = _("{n:,} such objects of {size:,} bytes in all: too many to name one by one.")
    summary = summary.format(n=count, size=size)
    facts = {"prefix": prefix, "objects": count, "size": size}
    return CheckResult(group, summary, {}, catalog, facts, group, weight=count, members=members)
