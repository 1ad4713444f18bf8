"""Loads all that decides what policies do to one table, in one query and so as of one moment."""

from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

import orjson
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Exists, Func, JSONField, OuterRef, QuerySet, Subquery, TextField, Value

from governance.access.policies import policies_binding
from governance.access.reach import reaching_dataset
from governance.models import (
    Coverage,
    CoveredColumn,
    HashKey,
    Policy,
    Principal,
    SavedColumn,
    Tag,
    TrackedColumn,
    Writer,
    compiled,
)
from storage.catalog import Json
from storage.prepared import fetch_row


def _object(**members: Any) -> Func:
    """Django's `JSONObject` asks the database for its version, which an import must not."""
    pairs = [part for name, value in members.items() for part in (Value(name), value)]
    return Func(*pairs, function="jsonb_build_object", output_field=JSONField())


def _as_json(rows: QuerySet[Any], *names: str, **more: Any) -> ArraySubquery:
    return ArraySubquery(rows.values_list(_object(**{name: name for name in names}, **more)))


_COLUMN = _object(name="column__name", field_id="column__field_id", dropped="column__dropped")
_COVERED = CoveredColumn.objects.filter(coverage=OuterRef("id"))
_BINDING = policies_binding(compiled.outer("%%(principal)s")).order_by("name")
_KEY = HashKey.objects.filter(workspace=OuterRef("project__workspace"))
_SAVED = SavedColumn.objects.filter(column__dataset=OuterRef("id"), column__dropped=False)
_OWN = Writer.objects.filter(dataset=OuterRef("id"), principal=compiled.outer("%%(principal)s"))
_FACTS = _object(
    binding=_as_json(_BINDING, "id", "name", "tag", "column", "mask", "filter"),
    coverages=_as_json(
        Coverage.objects.filter(dataset=OuterRef("id")),
        *("policy", "origin"),
        columns=_as_json(_COVERED, "use", "name", column=_COLUMN),
    ),
    tags=_as_json(Tag.objects.filter(reaching_dataset()), "name", "scope_id", column=_COLUMN),
    saved=_as_json(_SAVED, "is_intact", "chosen_by", column=_COLUMN),
    is_writer=Exists(_OWN),
    key=Subquery(
        _KEY.values_list(Func("secret", Value("hex"), function="encode", output_field=TextField()))
    ),
)
_TABLE = compiled.dataset_at("%%(dataset)s")
_STATEMENT = f"SELECT {compiled.subquery(_TABLE.values_list(_FACTS))}::text"


@dataclass(frozen=True)
class OwnValues:
    """Where a principal may have chosen the table's values."""

    is_writer: bool
    # The columns of saved hashes whose sources it wrote to.
    saved: set[str]


@dataclass(frozen=True)
class PolicyFacts:
    """Its models are copies, with only the fields that a rule needs. Do not save them."""

    binding: list[Policy]
    # By the policy's id: the origin of its coverage of the table, and the columns that it covers.
    coverages: dict[UUID, tuple[str, list[CoveredColumn]]]
    # Those of the table, of its columns and of the schemas that it lies in.
    tags: list[Tag]
    saved: list[SavedColumn]
    own: OwnValues
    hash_key: bytes = field(repr=False)


def policy_facts(dataset_id: UUID, principal: Principal | None = None) -> PolicyFacts:
    """`binding` is about the principal, and with none lists every policy on the table."""
    row = fetch_row(_STATEMENT, {"dataset": dataset_id, "principal": principal and principal.id})
    assert row
    facts = orjson.loads(row[0])
    own = (each for each in facts["saved"] if principal and str(principal.id) in each["chosen_by"])
    return PolicyFacts(
        [Policy(**each | {"id": UUID(each["id"])}) for each in facts["binding"]],
        {
            UUID(each["policy"]): (
                each["origin"],
                [CoveredColumn(**_tied(c)) for c in each["columns"]],
            )
            for each in facts["coverages"]
        },
        [Tag(**_tied(each) | {"scope_id": UUID(each["scope_id"])}) for each in facts["tags"]],
        [SavedColumn(**_tied(each)) for each in facts["saved"]],
        OwnValues(facts["is_writer"], {each["column"]["name"] for each in own}),
        bytes.fromhex(facts["key"] or ""),
    )


def _tied(row: Json) -> Json:
    column = row["column"]
    return row | {"column": None if column["name"] is None else TrackedColumn(**column)}
