"""Who a principal is at the identity provider."""

from django.contrib.postgres.fields import ArrayField
from django.db import models

from governance.models.access import Principal


class Identity(models.Model):
    """An issuer and a subject. A name or an address can be reused, and so identifies nobody."""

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
