"""Exports the ports and read flags, for an application that caches them and routes by itself.

A dataset's own facts are left out. The next write can end a mirror's being caught up, or seal a
native, so a copy of them would send a strict port to the wrong side, however young the copy.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.contrib.postgres.aggregates import ArrayAgg
from django.db import connection, transaction
from django.db.models import DecimalField, Exists, Func, OuterRef, Q, QuerySet, Sum, TextField
from django.db.models.functions import Cast

from governance.access.privileges import visible_datasets
from governance.door.routing import PortFacts
from governance.door.routing_facts import port_facts
from governance.models import DatasetQuerySet, Port, Principal, ReadFlag


class Hash(Func):
    """Hashes an id. The sum of hashes identifies a set of ids with no sort and no row sent."""

    template = "hashtextextended(%(expressions)s::text, 0)"
    output_field = DecimalField()


@dataclass(frozen=True)
class FlagGroup:
    """The flags that share a port and a mode. None stands for every port, or every dataset."""

    port: str | None
    mode: str
    datasets: list[str] | None


@dataclass(frozen=True)
class RoutingSnapshot:
    actor: Principal

    @cached_property
    def version(self) -> str:
        covered = None if self.actor.role else self._tables.aggregate(sum=Sum(Hash("id")))
        flags = list(self._groups.annotate(sum=Sum(Hash("dataset"))))
        return hashlib.sha256(repr((self.ports, flags, covered)).encode()).hexdigest()[:32]

    @cached_property
    def ports(self) -> list[PortFacts]:
        return [port_facts(port) for port in Port.objects.order_by("name")]

    @property
    def flags(self) -> list[FlagGroup]:
        groups = self._groups.annotate(ids=ArrayAgg(Cast("dataset", TextField())))
        return [
            FlagGroup(group["port"], group["mode"], None if group["wide"] else sorted(group["ids"]))
            for group in groups
        ]

    @property
    def covers(self) -> list[str] | None:
        """The tables whose flags are all here, or None for every table.

        Without it, a dataset whose flag is hidden would pass for one that has none.
        """
        if self.actor.role:
            return None
        return sorted(self._tables.values_list(Cast("id", TextField()), flat=True))

    @property
    def _tables(self) -> DatasetQuerySet:
        return visible_datasets(self.actor).tables()

    @property
    def _groups(self) -> QuerySet[Any, Any]:
        flags, wide = ReadFlag.objects.all(), Q(dataset=None)
        if not self.actor.role:
            flags = flags.filter(wide | Exists(self._tables.filter(id=OuterRef("dataset"))))
        return flags.values("port", "mode", wide=wide).order_by("port", "mode", "wide")


@contextmanager
def routing_snapshot(actor: Principal) -> Iterator[RoutingSnapshot]:
    """Reads the version and the content from one snapshot of the database."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield RoutingSnapshot(actor)
