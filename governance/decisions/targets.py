"""What a decision is about, which its approval locks, so that other approvals go on beside it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import psycopg
from django.db import OperationalError, connection, transaction

from governance import locks

MAX_WAIT = "1s"


class TargetBusy(Exception):
    """Other work holds a lock that the decision needs. Nothing was changed."""


@dataclass(frozen=True, order=True)
class Target:
    name: str
    # It is only relied on, and not changed, so others may rely on it at the same time.
    is_shared: bool = False

    @classmethod
    def of(cls, sort: str, key: object) -> Self:
        return cls(f"{sort}/{key}")

    @property
    def shared(self) -> Self:
        return replace(self, is_shared=True)


PHASE = Target("phase")
# The read flags, and whatever else can expose a pair. Canaries need it, so no scan may hold it.
ROUTES = Target("routes")
WAREHOUSES = Target("warehouses")


@contextmanager
def locked(targets: Iterable[Target] = ()) -> Iterator[None]:
    """Locks them until the transaction ends. A long wait for a lock inside raises `TargetBusy`."""
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SELECT set_config('lock_timeout', %s, true)", [MAX_WAIT])
            for target in sorted(targets):
                take = locks.shared_transaction_lock if target.is_shared else locks.transaction_lock
                take(locks.Lock.DECISIONS, target.name)
            yield
            cursor.execute("SET LOCAL lock_timeout TO DEFAULT")
    except (OperationalError, psycopg.OperationalError) as error:
        if isinstance(error.__cause__ or error, psycopg.errors.LockNotAvailable):
            raise TargetBusy from None
        raise
