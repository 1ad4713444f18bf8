"""Objects are named one by one while they are few. A flood is one finding, with true totals."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from governance.census.check import Facts, Sighting, Subject
from governance.census.piles import MOST_NAMED, Pile
from storage.objects import open_store

MOST_NAMED_OF_A_KIND = 1000


def sightings(pile: Pile, folder: Subject, says: str, catalog: Facts) -> Iterator[Sighting]:
    """`folder` is the table or prefix that holds the pile, and its key is its location."""
    group = replace(folder, key=f"{folder.key.rstrip('/')}/*")
    if pile.overflows:
        yield _flood(group, pile.objects, pile.size, catalog)
        return
    for stored in pile.first:
        key = stored.key.replace("\0", "\ufffd")  # PostgreSQL holds no NUL.
        location = open_store().location(key)
        facts = {"key": key, "size": stored.size, "modified_at": stored.modified_at.isoformat()}
        subject = replace(folder, key=location, name=key)
        yield Sighting(subject, says, catalog=catalog, bucket=facts, group=group)


def fold(seen: list[Sighting]) -> list[Sighting]:
    """For the sightings of several parts, which together may be too many."""
    groups: dict[Subject | None, list[Sighting]] = defaultdict(list)
    for sighting in seen:
        groups[sighting.group].append(sighting)
    folded = groups.pop(None, [])
    too_many = sum(each.subject != each.group for each in seen) > MOST_NAMED_OF_A_KIND
    for group, members in groups.items():
        assert group
        objects = sum(member.weight for member in members)
        if too_many or objects > MOST_NAMED or any(m.subject == group for m in members):
            size = sum(member.bucket["size"] for member in members)
            folded.append(_flood(group, objects, size, members[0].catalog))
        else:
            folded += members
    return folded


def _flood(group: Subject, objects: int, size: int, catalog: Facts) -> Sighting:
    prefix = group.key.removeprefix(open_store().location("")).removesuffix("*")
    return Sighting(
        group,
        f"{objects:,} such objects of {size:,} bytes in all: too many to name one by one.",
        catalog=catalog,
        bucket={"prefix": prefix, "objects": objects, "size": size},
        group=group,
        weight=objects,
    )
