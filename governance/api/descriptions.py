"""Describing, tagging, renaming and moving an object, and describing its columns."""

from typing import Any

from django.db import transaction
from rest_framework import serializers

from governance.api.base import OPTIONAL, Input
from governance.datasets.describing import describe_dataset
from governance.datasets.descriptions import MAX_OWNER_LENGTH, MAX_TEXT_LENGTH, Described, Scope
from governance.datasets.placement import find_schema_in
from governance.datasets.renames import Renamed, rename_dataset
from governance.models import Dataset, Principal
from storage.catalog import Json

TEXT: dict[str, Any] = {"allow_blank": True, "trim_whitespace": False, **OPTIONAL}
OWNER = "Whom to ask about it, such as a team. It grants nothing."


def tags_field() -> serializers.ListField:
    all_of_them = "All of its own tags. Taking off one that a policy is on needs a decision."
    return serializers.ListField(
        child=serializers.CharField(), max_length=1000, help_text=all_of_them, **OPTIONAL
    )


class ColumnChangeInput(Input):
    description = serializers.CharField(max_length=MAX_TEXT_LENGTH, **TEXT)
    tags = tags_field()

    @classmethod
    def read(cls, data: Any) -> dict[str, Any]:
        """A null clears a field."""
        return {name: value or "" for name, value in super().read(data).items()}


class DescriptionInput(ColumnChangeInput):
    owner = serializers.CharField(
        max_length=MAX_OWNER_LENGTH, allow_blank=True, help_text=OWNER, **OPTIONAL
    )


class ObjectChangeInput(DescriptionInput):
    name = serializers.CharField(required=False, trim_whitespace=False)
    catalog = serializers.CharField(required=False, help_text="A name or an id.")
    schema = serializers.CharField(
        required=False, help_text="An id, or a name in `catalog` or else in its own catalog."
    )


class DescribedSerializer(serializers.Serializer[Any]):
    # Its context has what `described` loaded.

    description = serializers.SerializerMethodField()
    owner = serializers.SerializerMethodField(help_text=OWNER)
    tags = serializers.SerializerMethodField(help_text="Its own, without its schema's.")

    def get_description(self, scope: Scope) -> str | None:
        return self.said_of(scope).description or None

    def get_owner(self, scope: Scope) -> str | None:
        return self.said_of(scope).owner or None

    def get_tags(self, scope: Scope) -> list[str]:
        return self.said_of(scope).tags

    def said_of(self, scope: Scope) -> Described:
        said: Described = self.context["described"][scope.id]
        return said


class ColumnSerializer(serializers.Serializer[Json]):
    name = serializers.CharField()
    type = serializers.JSONField(default=None)
    required = serializers.BooleanField(default=False)  # type: ignore[assignment]
    description = serializers.CharField(source="doc", allow_null=True)
    tags = serializers.ListField(child=serializers.CharField())


class ChangedColumnSerializer(ColumnSerializer):
    warnings = serializers.ListField(child=serializers.CharField())


def tagging_warnings(dataset: Dataset, tags: object) -> list[str]:
    """For the answer to a request that gave it, or its columns, these tags."""
    why = "Policies cover tables, so a tag on a view hides nothing. Tag the tables that it reads."
    return [why] if tags and dataset.kind == Dataset.Kind.VIEW else []


@transaction.atomic
def change_object(dataset: Dataset, body: Any, *, actor: Principal) -> Renamed:
    """Makes all of a PATCH's changes, or none. Tags come first, so that a move can rely on them."""
    asked = ObjectChangeInput.read(body)
    name, catalog, named = (asked.pop(each, None) for each in ("name", "catalog", "schema"))
    schema = find_schema_in(dataset, catalog, named) if catalog or named else None
    describe_dataset(dataset.id, tags=(tags := asked.pop("tags", None)), actor=actor)
    renamed = rename_dataset(dataset.id, schema=schema, name=name, actor=actor)
    renamed.warnings.extend(tagging_warnings(dataset, tags))
    # Last, because a commit to the catalog cannot be taken back.
    describe_dataset(dataset.id, **asked, actor=actor)
    return renamed
