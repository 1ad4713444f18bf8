"""Policies, which mask columns and filter rows, and the tables and columns that they cover."""

from datetime import timedelta

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from governance.models.access import Principal
from governance.models.base import LOOSE, Base, Clock, Identified
from governance.models.datasets import Dataset
from governance.models.descriptions import TrackedColumn
from governance.models.tenants import Workspace


class Policy(Identified):
    """A mask, a row filter or both, on one table or on a tag. It binds all but the exempt."""

    workspace = models.ForeignKey(Workspace, related_name="policies", db_index=False, **LOOSE)
    name = models.TextField(_("name"))
    tag = models.TextField(_("tag"), blank=True)
    dataset = models.ForeignKey(Dataset, null=True, related_name="+", **LOOSE)
    # As they were written. A `Coverage` says what the names in them stand for on each table.
    column = models.TextField(_("column"), blank=True)
    mask = models.TextField(_("mask"), blank=True)
    filter = models.TextField(_("filter"), blank=True)
    exempt = models.ManyToManyField(Principal, related_name="exemptions", blank=True)
    changed_at = models.DateTimeField(_("changed at"), db_default=Clock())

    class Meta:
        verbose_name, verbose_name_plural = _("policy"), _("policies")
        constraints = [
            models.UniqueConstraint(name="one_policy", fields=["workspace", "name"]),
            models.CheckConstraint(
                name="policy_on_one_thing", condition=Q(tag="") ^ Q(dataset=None)
            ),
        ]

    def __str__(self) -> str:
        return self.name


class Coverage(Identified):
    """A policy on one table. Where a tagged table has none, the policy's names are its columns'."""

    class Origin(models.TextChoices):
        NAMED = "named"
        DERIVED = "derived"
        # It binds nobody by itself, and only follows columns for as long as the tag is there.
        TAGGED = "tagged"

    policy = models.ForeignKey(Policy, models.CASCADE, related_name="coverages", db_index=False)
    dataset = models.ForeignKey(Dataset, related_name="coverages", **LOOSE)
    origin = models.TextField(choices=Origin)

    class Meta:
        constraints = [models.UniqueConstraint(name="one_coverage", fields=["policy", "dataset"])]


class CoveredColumn(Base):
    class Use(models.TextChoices):
        MASKED = "masked"
        # From a masked column, so that the policy's own mask might show any part of that.
        COMPUTED = "computed"
        TESTED = "tested"

    coverage = models.ForeignKey(Coverage, models.CASCADE, related_name="columns")
    use = models.TextField(choices=Use)
    name = models.TextField(help_text="In the filter, if it is tested. Else when it was covered.")
    column = models.ForeignKey(TrackedColumn, models.SET_NULL, null=True, related_name="+")


class HashKey(Base):
    """The key of a tenant's `hash` masks. It is its own, so that no rotation changes a hash."""

    workspace = models.OneToOneField(Workspace, primary_key=True, related_name="+", **LOOSE)
    secret = models.BinaryField()


class Writer(Base):
    """Somebody who may have chosen a table's values, there or in a table that it came from."""

    pk = models.CompositePrimaryKey("dataset", "principal")
    dataset = models.ForeignKey(Dataset, related_name="writers", db_index=False, **LOOSE)
    principal = models.ForeignKey(Principal, related_name="+", db_index=False, **LOOSE)


class SavedColumn(Base):
    """A column that a query made from hashes."""

    column = models.OneToOneField(TrackedColumn, models.CASCADE, primary_key=True, related_name="+")
    is_intact = models.BooleanField(help_text="It holds only hashes, in every snapshot.")
    chosen_by = ArrayField(
        models.UUIDField(), help_text="The principals who may have chosen the hashed values."
    )


class SecretPermit(Base):
    """Lets an owner issue one token, or set one password, for a principal that is exempt."""

    KEPT_FOR = timedelta(hours=24)

    principal = models.ForeignKey(Principal, models.CASCADE, related_name="+")
    owner = models.ForeignKey(Principal, models.CASCADE, related_name="+")
    expires_at = models.DateTimeField()
