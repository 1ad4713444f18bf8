"""The installation's phase, its ports and the estate's flags, which together route a read."""

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from governance.models.base import LOOSE, Clock, Identified
from governance.models.datasets import Dataset


class Phase(models.TextChoices):
    BEFORE = "before-P0", _("Before P0")
    P0 = "P0", "P0"
    P1 = "P1", "P1"
    P2 = "P2", "P2"
    P3 = "P3", "P3"
    P4 = "P4", "P4"
    P5 = "P5", "P5"

    @property
    def rank(self) -> int:
        return Phase.values.index(self)

    def reached(self, other: "Phase") -> bool:
        return self.rank >= other.rank


class Installation(models.Model):
    """The one row that says how far this estate has come."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    phase = models.TextField(choices=Phase)
    shared_warehouse_id = models.UUIDField()
    took_over_at = models.DateTimeField(db_default=Clock())

    class Meta:
        constraints = [models.CheckConstraint(name="one_installation", condition=Q(id=1))]

    def __str__(self) -> str:
        return self.phase

    @classmethod
    def get(cls) -> "Installation":
        return cls.objects.get()

    @classmethod
    def current_phase(cls) -> Phase:
        return Phase(cls.get().phase)


class Port(Identified):
    """One consumer of rows in the application."""

    name = models.TextField(_("name"), unique=True)
    description = models.TextField(_("description"), blank=True)
    strict = models.BooleanField(
        _("strict"), default=True, help_text="Needs the latest committed transaction."
    )
    column_share = models.PositiveSmallIntegerField(
        _("column share"),
        default=0,
        help_text="Per cent of datasets that this port routes by the column.",
    )

    class Meta:
        verbose_name, verbose_name_plural = _("port"), _("ports")
        constraints = [
            models.CheckConstraint(name="share_is_a_percentage", condition=Q(column_share__lte=100))
        ]

    def __str__(self) -> str:
        return self.name


class ReadMode(models.TextChoices):
    OFF = "off", "off"
    SHADOW = "shadow", "shadow"
    ICEBERG = "iceberg", "iceberg"


class WriteMode(models.TextChoices):
    OFF = "off", "off"
    MIRROR = "mirror", "mirror"
    NATIVE = "native", "native"


class Flag(Identified):
    """A mode for a port, a dataset, both, or (with neither) everything."""

    port = models.TextField(_("port"), null=True)  # noqa: DJ001 - null means every port
    dataset = models.ForeignKey(
        Dataset, verbose_name=_("dataset"), null=True, related_name="+", **LOOSE
    )

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self.port or 'every port'} on {self.dataset or 'every dataset'}"


class ReadFlag(Flag):
    mode = models.TextField(_("mode"), choices=ReadMode)

    class Meta:
        verbose_name, verbose_name_plural = _("read flag"), _("read flags")
        managed = False
        db_table = "lakehouse_read_flags"


class WriteFlag(Flag):
    mode = models.TextField(_("mode"), choices=WriteMode)

    class Meta:
        verbose_name, verbose_name_plural = _("write flag"), _("write flags")
        managed = False
        db_table = "lakehouse_write_flags"
