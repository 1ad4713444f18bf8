"""Records each query, which is also how another request or process cancels it.

Records go through the `journal` connection, so they are seen at once and outlive a rollback.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from uuid import UUID, uuid4

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from governance.access import audit
from governance.models import Clock, Principal, Query, Workspace
from governance.refusals import Conflict, NotFound, QueryCancelled, QueryLimit, Refusal, as_refusal
from storage.errors import StorageError
from storage.messages import _

POLL_SECONDS = 0.2
LOST_AFTER = timedelta(minutes=1)


class QueryMonitor:
    def __init__(self, query: Query) -> None:
        self.query = query
        self._looked = time.monotonic()

    @property
    def seconds_left(self) -> float:
        return (self.query.deadline - timezone.now()).total_seconds()

    def check_cancelled(self) -> None:
        if self.seconds_left <= 0:
            why = _(
                "The query was stopped at the limit of {seconds} seconds. Filter it, or ask "
                "for less."
            )
            raise QueryLimit(why.format(seconds=settings.SQL_SECONDS))
        if time.monotonic() - self._looked >= POLL_SECONDS:
            self._looked = time.monotonic()
            if _journal().filter(id=self.query.id, cancel_requested=True).exists():
                raise QueryCancelled(_("The query was cancelled, and changed nothing."))


@contextmanager
def recorded(
    sql: str, workspace: Workspace, query_id: UUID | None = None, *, actor: Principal
) -> Iterator[QueryMonitor]:
    query = Query(
        id=query_id or uuid4(),
        principal_id=actor.id,
        workspace_id=workspace.id,
        sql=sql,
        deadline=timezone.now() + timedelta(seconds=settings.SQL_SECONDS),
    )
    try:
        query.save(using="journal", force_insert=True)
    except IntegrityError:
        raise Conflict(_("Another query has this id. Use a new one."), field="id") from None
    state, code = Query.State.FAILED, "internal"
    try:
        yield QueryMonitor(query)
        state, code = Query.State.SUCCEEDED, ""
    except QueryCancelled:
        state, code = Query.State.CANCELLED, ""
        raise
    except (Refusal, StorageError) as error:
        code = as_refusal(error).code
        raise
    finally:
        _journal().filter(id=query.id).update(
            state=state,
            error=code,
            schema=query.schema_id,
            engine=query.engine,
            datasets=query.datasets,
            row_count=query.row_count,
            finished_at=Clock(),
        )


def visible_queries(principal: Principal) -> QuerySet[Query]:
    """Lists the principal's own. An operator or owner sees everyone's, though not their SQL."""
    queries = Query.objects.select_related("principal", "workspace").order_by("-started_at")
    return queries if principal.is_operator else queries.filter(principal=principal)


@transaction.atomic
def cancel(query_id: UUID, *, actor: Principal) -> Query:
    """Asks a running query to stop. One that has already ended stays as it is."""
    if (query := visible_queries(actor).filter(id=query_id).first()) is None:
        why = _("There is no query {query_id} that {actor} may see.")
        raise NotFound(why.format(query_id=query_id, actor=actor))
    running = Query.objects.filter(id=query_id, state=Query.State.RUNNING)
    if running.update(cancel_requested=True):
        query.cancel_requested = True
        if query.principal_id != actor.id:
            audit.record("cancelled", query, actor=actor)
    return query


def sweep_queries(now: datetime) -> None:
    """Forgets old queries, and closes those whose web process died."""
    Query.objects.filter(started_at__lt=now - Query.KEPT_FOR).delete()
    lost = Query.objects.filter(state=Query.State.RUNNING, deadline__lt=now - LOST_AFTER)
    lost.update(state=Query.State.FAILED, error="lost")


def _journal() -> QuerySet[Query]:
    return Query.objects.using("journal")
