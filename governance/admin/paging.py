"""Pages of a list that may be too long to count."""

from functools import cached_property
from typing import Any

from django.core.paginator import Paginator
from django.db.models import QuerySet

PAGE_SIZE = 50
MAX_PAGED = 5000


class Pages(Paginator[Any]):
    """Of the first rows only, so a page costs the same however many lie beyond them."""

    def __init__(self, rows: QuerySet[Any]) -> None:
        super().__init__(rows, PAGE_SIZE)
        self.rows = rows

    @cached_property
    def count(self) -> int:
        return min(self._counted, MAX_PAGED)

    @property
    def has_more(self) -> bool:
        return self._counted > MAX_PAGED

    @cached_property
    def _counted(self) -> int:
        return self.rows.order_by().values("pk")[: MAX_PAGED + 1].count()
