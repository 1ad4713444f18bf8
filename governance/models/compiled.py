"""Compiles querysets to SQL, so that prepared statements share the ORM's definition of a rule."""

from typing import Any

from django.db.models import BooleanField, ExpressionWrapper, QuerySet
from django.db.models.expressions import RawSQL
from psycopg.sql import quote

from governance.models.datasets import NATIVE, Dataset, DatasetQuerySet


def subquery(queryset: QuerySet[Any, Any]) -> str:
    """Returns its SQL in brackets, with its constants written in."""
    statement, constants = queryset.query.sql_with_params()
    return f"({statement % tuple(map(quote, constants))})"


def outer(column: str) -> RawSQL:
    """A column of the statement that the subquery will stand in."""
    return RawSQL(column, ())


def dataset_at(id_column: str) -> DatasetQuerySet:
    return Dataset.objects.filter(id=outer(id_column))


def native(id_column: str) -> str:
    """Returns SQL for whether the dataset with that id is a native."""
    answer = ExpressionWrapper(NATIVE, BooleanField())
    return subquery(dataset_at(id_column).with_seal().values_list(answer))
