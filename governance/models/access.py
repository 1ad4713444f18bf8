"""Principals, with their identities, grants, API tokens and leases on credentials."""

from datetime import timedelta
from typing import Any, ClassVar, Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from governance.models.base import LOOSE, Base, Clock, Identified
from governance.models.datasets import Dataset
from governance.models.tenants import Workspace
from storage import messages


class Role(models.TextChoices):
    OWNER = "owner", _("Owner")
    OPERATOR = "operator", _("Operator")
    VIEWER = "viewer", _("Viewer")


class Privilege(models.TextChoices):
    DESCRIBE = "DESCRIBE", "DESCRIBE"
    TABLE_READ_DATA = "TABLE_READ_DATA", "TABLE_READ_DATA"
    TABLE_WRITE_DATA = "TABLE_WRITE_DATA", "TABLE_WRITE_DATA"
    CREATE = "CREATE", "CREATE"
    MANAGE = "MANAGE", "MANAGE"


class Principal(Identified, AbstractBaseUser):
    """A person, a group or a service. There is no superuser."""

    class Kind(models.TextChoices):
        PERSON = "person", _("Person")
        GROUP = "group", _("Group")
        SERVICE = "service", _("Service")
        SYSTEM = "system", _("System")

    name = models.CharField(max_length=150, unique=True)
    kind = models.TextField(choices=Kind)
    role = models.TextField(choices=Role, blank=True)
    is_active = models.BooleanField("active", default=True)
    groups = models.ManyToManyField("self", symmetrical=False, related_name="members", blank=True)
    created_at = models.DateTimeField(db_default=Clock())

    objects: ClassVar[BaseUserManager[Self]] = BaseUserManager()

    USERNAME_FIELD = "name"

    class Meta:
        constraints = [
            models.CheckConstraint(
                name="only_people_own", condition=~Q(role=Role.OWNER) | Q(kind="person")
            )
        ]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def system(cls) -> "Principal":
        """The actor of what Carbon does by itself, so that no record lacks one."""
        return cls.objects.get_or_create(name="carbon", kind=cls.Kind.SYSTEM)[0]

    @property
    def is_owner(self) -> bool:
        return self.is_active and self.role == Role.OWNER

    @property
    def is_operator(self) -> bool:
        """An owner is an operator too."""
        return self.is_active and self.role in (Role.OWNER, Role.OPERATOR)

    # What the Django admin asks of a user. Any person may log in. The console decides which pages
    # they see, and changes are made by actions that authorize for themselves.

    @property
    def is_staff(self) -> bool:
        return self.is_active and self.kind == self.Kind.PERSON

    def has_module_perms(self, app_label: str) -> bool:
        return self.is_staff

    def has_perm(self, perm: str, obj: Any = None) -> bool:
        return self.is_staff and perm.partition(".")[2].startswith("view_")


class Grant(Identified):
    """A privilege on a workspace, catalog, schema or object, inherited downward."""

    class Scope(models.TextChoices):
        WORKSPACE = "workspace", _("Workspace")
        CATALOG = "catalog", _("Catalog")
        SCHEMA = "schema", _("Schema")
        DATASET = "dataset", _("Dataset")

    principal = models.ForeignKey(Principal, models.CASCADE, related_name="grants")
    privilege = models.TextField(choices=Privilege)
    workspace = models.ForeignKey(Workspace, related_name="grants", **LOOSE)
    scope = models.TextField(choices=Scope)
    scope_id = models.UUIDField(db_index=True)
    created_at = models.DateTimeField(db_default=Clock())

    class Meta:
        constraints = [
            models.UniqueConstraint(name="one_grant", fields=["principal", "scope_id", "privilege"])
        ]

    def __str__(self) -> str:
        name = messages._("{privilege} to {principal}")
        return name.format(privilege=self.privilege, principal=self.principal)


class ApiToken(Identified):
    principal = models.ForeignKey(Principal, models.CASCADE, related_name="tokens")
    name = models.TextField()
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(db_default=Clock())
    expires_at = models.DateTimeField()
    revoked_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name = "API token"

    def __str__(self) -> str:
        return messages._("{token} of {principal}").format(
            token=self.name, principal=self.principal
        )


class IdempotentRequest(Base):
    """The answer that a repeated POST is given."""

    KEPT_FOR = timedelta(hours=24)

    principal = models.ForeignKey(Principal, models.CASCADE, related_name="+")
    key = models.CharField(max_length=255)
    fingerprint = models.CharField(max_length=64)
    status = models.PositiveSmallIntegerField()
    body = models.BinaryField()
    location = models.TextField(blank=True)
    created_at = models.DateTimeField(db_default=Clock(), db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(name="one_answer", fields=["principal", "key"])]


class Identity(models.Model):
    """A principal at the identity provider, known by issuer and subject: names can be reused."""

    principal = models.OneToOneField(Principal, models.CASCADE, related_name="identity")
    issuer = models.TextField()
    subject = models.CharField(max_length=255)
    groups = ArrayField(
        models.TextField(), default=list, help_text="Carbon's groups that the provider put it in."
    )
    asserted_at = models.DateTimeField(help_text="When the newest token seen was issued.")

    class Meta:
        verbose_name_plural = "identities"
        constraints = [models.UniqueConstraint(name="one_identity", fields=["issuer", "subject"])]

    def __str__(self) -> str:
        return f"{self.subject} at {self.issuer}"


class Lease(Identified):
    MAX_TERM = timedelta(days=30)
    MAX_OBJECTS = 100

    class Ending(models.TextChoices):
        RELEASED = "released", _("its holder ended it")
        EXPIRED = "expired", _("its end date passed")
        REVOKED = "revoked", _("its holder, a grant or one of its objects is gone")

    holder = models.ForeignKey(Principal, models.CASCADE, related_name="leases")
    privilege = models.TextField(choices=Privilege)
    created_at = models.DateTimeField(db_default=Clock())
    ends_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)
    ending = models.TextField(choices=Ending, blank=True)

    class Meta:
        indexes = [models.Index(name="live_leases", fields=["ends_at"], condition=Q(ended_at=None))]

    def __str__(self) -> str:
        name = messages._("{privilege} for {holder}")
        return name.format(privilege=self.privilege, holder=self.holder)


class LeasedObject(Base):
    lease = models.ForeignKey(Lease, models.CASCADE, related_name="leased")
    dataset = models.ForeignKey(Dataset, related_name="+", **LOOSE)
    ciphertext = models.TextField(blank=True, help_text="The waiting credential, encrypted.")
    expires_at = models.DateTimeField(null=True)
    renew_at = models.DateTimeField(db_default=Clock())
    problem = models.TextField(blank=True, help_text="Why the last renewal failed.")

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(name="leased_once", fields=["lease", "dataset"])]
