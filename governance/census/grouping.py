"""Objects are named one by one while they are few. A flood is one finding, with true totals."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from governance.census.acceptances import AcceptedObjects
from governance.census.check import CheckResult, Facts, Subject
from governance.census.counters import MAX_NAMED, Pile, member_of
from storage.objects import StoredObject, open_store

MAX_NAMED_OF_A_KIND = 1000


def results(
    pile: Pile, folder: Subject, says: str, catalog: Facts, accepted: AcceptedObjects
) -> Iterator[CheckResult]:
    """`folder` is the table or prefix that holds the pile, and its key is its location.

    What an owner has accepted stays the finding that it was, and nothing joins it.
    """

    def one(stored: StoredObject, group: Subject | None) -> CheckResult:
        key = stored.key.replace("\0", "\ufffd")  # PostgreSQL holds no NUL.
        facts = {"key": key, "size": stored.size, "modified_at": stored.modified_at.isoformat()}
        subject = replace(folder, key=open_store().location(key), name=key)
        members = [member_of(stored)]
        return CheckResult(
            subject, says, catalog=catalog, bucket=facts, group=group, members=members
        )

    for key, kept in pile.accepted.items():
        named = one(kept.first[0], None)
        if named.subject.key == key:
            yield named
        else:
            yield _flood(replace(folder, key=key), kept.members, kept.size, catalog)
    group = replace(folder, key=f"{folder.key.rstrip('/')}/*")
    while group.key in accepted.findings:
        group = replace(group, key=f"{group.key}*")
    if pile.overflows:
        yield _flood(group, pile.members, pile.size, catalog)
    else:
        yield from (one(stored, group) for stored in pile.first)


def is_flood(key: str) -> bool:
    return key.endswith("*") and key.rstrip("*").endswith("/")


def fold(seen: list[CheckResult]) -> list[CheckResult]:
    """For the results of several parts, which together may be too many."""
    groups: dict[Subject | None, list[CheckResult]] = defaultdict(list)
    for result in seen:
        groups[result.group].append(result)
    folded = groups.pop(None, [])
    too_many = sum(each.group not in (None, each.subject) for each in seen) > MAX_NAMED_OF_A_KIND
    for group, members in groups.items():
        assert group
        objects = sum(member.weight for member in members)
        if too_many or objects > MAX_NAMED or any(m.subject == group for m in members):
            size = sum(member.bucket["size"] for member in members)
            hashes = [each for member in members for each in member.members]
            folded.append(_flood(group, hashes, size, members[0].catalog))
        else:
            folded += members
    return folded


def _flood(group: Subject, members: list[int], size: int, catalog: Facts) -> CheckResult:
    prefix = group.key.removeprefix(open_store().location("")).rstrip("*")
    objects = len(members)
    return CheckResult(
        group,
        f"{objects:,} such objects of {size:,} bytes in all: too many to name one by one.",
        catalog=catalog,
        bucket={"prefix": prefix, "objects": objects, "size": size},
        group=group,
        weight=objects,
        members=members,
    )
