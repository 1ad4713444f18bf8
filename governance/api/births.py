"""The body of a birth."""

from typing import Any

from rest_framework import serializers

from governance.api.base import Input
from governance.gate.births import NewObject
from governance.gate.layout import MIB, Layout, Retention
from governance.models import Dataset, Substrate, Tier
from governance.refusals import Invalid
from storage.errors import BadRequest
from storage.rows.shape import Shape

OPTIONAL: dict[str, Any] = {"required": False, "allow_null": True}
TEXT: dict[str, Any] = {"allow_blank": True, "trim_whitespace": False, **OPTIONAL}
BY_NAME_OR_ID = "A name or an id. Left out, it is the workspace's default."


class ColumnInput(Input):
    name = serializers.CharField(trim_whitespace=False)
    type = serializers.JSONField(help_text='An Iceberg type: "long", "decimal(9,2)", or an object.')
    required = serializers.BooleanField(required=False)  # type: ignore[assignment]
    doc = serializers.CharField(**OPTIONAL)


class ProvenanceInput(Input):
    producer = serializers.CharField(max_length=100)
    sources = serializers.ListField(child=serializers.UUIDField(), max_length=1000, default=list)


class LayoutInput(Input):
    target_file_bytes = serializers.IntegerField(required=False, min_value=MIB, max_value=2**34)
    row_group_bytes = serializers.IntegerField(required=False, min_value=MIB, max_value=2**30)


class RetentionInput(Input):
    snapshot_days = serializers.IntegerField(required=False, min_value=1, max_value=36500)
    snapshots_kept = serializers.IntegerField(required=False, min_value=1, max_value=10**6)


class BirthInput(Input):
    workspace = serializers.CharField(help_text="A slug or an id.")
    name = serializers.CharField(trim_whitespace=False)
    kind = serializers.ChoiceField(Dataset.Kind.values, required=False)
    storage_backend = serializers.ChoiceField(
        Substrate.values, help_text="For a table, iceberg (the default) or postgres.", **OPTIONAL
    )
    catalog = serializers.CharField(help_text=BY_NAME_OR_ID, **OPTIONAL)
    schema = serializers.CharField(help_text=BY_NAME_OR_ID, **OPTIONAL)
    project = serializers.CharField(help_text=BY_NAME_OR_ID, **OPTIONAL)
    parent = serializers.UUIDField(help_text="The satellite's folder.", **OPTIONAL)  # type: ignore[assignment]
    satellite = serializers.BooleanField(required=False)
    columns = ColumnInput(many=True, **OPTIONAL)
    identity = serializers.ListField(child=serializers.CharField(), **OPTIONAL)
    view_definition = serializers.CharField(max_length=100_000, **OPTIONAL)
    tier = serializers.ChoiceField(Tier.values, **OPTIONAL)
    provenance = ProvenanceInput(**OPTIONAL)
    description = serializers.CharField(max_length=10_000, **TEXT)
    created_by = serializers.CharField(
        max_length=255, help_text="The application's own user. It grants nothing.", **TEXT
    )
    metadata = serializers.DictField(help_text="The application's own JSON.", **OPTIONAL)
    satellite_metadata = serializers.DictField(help_text="The same, for the satellite.", **OPTIONAL)
    layout = LayoutInput(**OPTIONAL)
    retention = RetentionInput(**OPTIONAL)


def new_object(body: Any) -> NewObject:
    asked = {name: value for name, value in BirthInput.read(body).items() if value is not None}
    provenance = asked.pop("provenance", {})
    return NewObject(
        shape=_shape(asked.pop("columns", []), asked.pop("identity", [])),
        producer=provenance.get("producer"),
        sources=tuple(provenance.get("sources", ())),
        layout=Layout(**asked.pop("layout", {})),
        retention=Retention(**asked.pop("retention", {})),
        **asked,
    )


def _shape(columns: list[dict[str, Any]], identity: list[str]) -> Shape | None:
    try:
        return Shape.parse(columns, identity) if columns or identity else None
    except BadRequest as error:
        field = "identity" if str(error).startswith("The identity") else "columns"
        raise Invalid(str(error), field=field) from None
