"""Fields that keep messages, and names to translate. Only the new table changes the schema."""

from typing import Any

from django.conf import settings
from django.core.serializers.json import DjangoJSONEncoder
from django.db import migrations, models

from governance.models.base import Clock, MessageField, MessageJSONField

OPTIONS: dict[str, dict[str, Any]] = {
    "comment": {"ordering": ["at"], "verbose_name": "comment", "verbose_name_plural": "comments"},
    "dataset": {"managed": False, "verbose_name": "dataset", "verbose_name_plural": "datasets"},
    "datasettransaction": {
        "managed": False,
        "verbose_name": "transaction",
        "verbose_name_plural": "transactions",
    },
    "decision": {"verbose_name": "decision", "verbose_name_plural": "decisions"},
    "finding": {"verbose_name": "finding", "verbose_name_plural": "findings"},
    "port": {"verbose_name": "port", "verbose_name_plural": "ports"},
    "readflag": {
        "managed": False,
        "verbose_name": "read flag",
        "verbose_name_plural": "read flags",
    },
    "synclog": {"managed": False, "verbose_name": "sync", "verbose_name_plural": "syncs"},
    "tenantwarehouse": {
        "managed": False,
        "verbose_name": "registry row",
        "verbose_name_plural": "registry rows",
    },
    "workspace": {"managed": False, "verbose_name": "tenant", "verbose_name_plural": "tenants"},
    "writeflag": {
        "managed": False,
        "verbose_name": "write flag",
        "verbose_name_plural": "write flags",
    },
}
FIELDS: dict[str, dict[str, Any]] = {
    "auditrecord": {
        "detail": MessageJSONField(default=dict, encoder=DjangoJSONEncoder),
        "subject": MessageField(help_text="The subject's name at the time."),
    },
    "canary": {
        "because": MessageField(blank=True),
        "state": models.TextField(
            choices=[
                ("running", "Running"),
                ("passed", "Passed"),
                ("held", "Held"),
                ("rolled-back", "Rolled back"),
                ("stopped", "Stopped"),
            ],
            default="running",
        ),
    },
    "census": {
        "error": MessageField(blank=True),
        "outages": MessageJSONField(
            default=dict, help_text="Planes that could not be reached, and why."
        ),
        "step": MessageField(blank=True),
        "unknowns": MessageJSONField(default=list, help_text="What could not be read, and why."),
    },
    "censuspart": {"result": MessageJSONField(null=True)},
    "comment": {
        "at": models.DateTimeField(db_default=Clock(), verbose_name="time"),
        "author": models.ForeignKey(
            on_delete=models.PROTECT,
            related_name="+",
            to=settings.AUTH_USER_MODEL,
            verbose_name="author",
        ),
        "decision": models.ForeignKey(
            on_delete=models.PROTECT,
            related_name="comments",
            to="governance.decision",
            verbose_name="decision",
        ),
        "text": models.TextField(verbose_name="text"),
    },
    "decision": {
        "applied_at": models.DateTimeField(null=True, verbose_name="applied at"),
        "decided_at": models.DateTimeField(null=True, verbose_name="decided at"),
        "decider": models.ForeignKey(
            null=True,
            on_delete=models.PROTECT,
            related_name="+",
            to=settings.AUTH_USER_MODEL,
            verbose_name="decider",
        ),
        "guards": MessageJSONField(),
        "kind": models.TextField(verbose_name="kind"),
        "note": MessageField(
            blank=True, help_text="Why it waits, or ended as it did.", verbose_name="note"
        ),
        "preview": MessageJSONField(),
        "proposed_at": models.DateTimeField(db_default=Clock(), verbose_name="proposed at"),
        "proposer": models.ForeignKey(
            on_delete=models.PROTECT,
            related_name="+",
            to=settings.AUTH_USER_MODEL,
            verbose_name="proposer",
        ),
        "reason": models.TextField(verbose_name="reason"),
        "scheduled_for": models.DateTimeField(null=True, verbose_name="scheduled for"),
        "state": models.TextField(
            choices=[
                ("pending", "Pending"),
                ("scheduled", "Scheduled"),
                ("applying", "Applying"),
                ("applied", "Applied"),
                ("failed", "Failed"),
                ("rejected", "Rejected"),
                ("cancelled", "Cancelled"),
                ("stale", "Stale"),
            ],
            db_index=True,
            default="pending",
            verbose_name="state",
        ),
        "title": MessageField(verbose_name="title"),
        "undoes": models.ForeignKey(
            null=True,
            on_delete=models.PROTECT,
            related_name="undone_by",
            to="governance.decision",
            verbose_name="undoes",
        ),
        "waiver": models.TextField(
            blank=True,
            choices=[
                ("only-owner", "The proposer was the only active owner"),
                ("harmless", "A stop or a rollback that exposes nothing"),
            ],
            verbose_name="waiver",
        ),
    },
    "delivery": {"error": MessageField(blank=True, help_text="Why the last attempt failed.")},
    "equivalence": {"because": MessageField()},
    "finding": {
        "accepted_by": models.ForeignKey(
            null=True,
            on_delete=models.PROTECT,
            related_name="+",
            to=settings.AUTH_USER_MODEL,
            verbose_name="accepted by",
        ),
        "accepted_reason": models.TextField(blank=True, verbose_name="accepted reason"),
        "accepted_until": models.DateTimeField(null=True, verbose_name="accepted until"),
        "closed_at": models.DateTimeField(null=True, verbose_name="closed at"),
        "dataset": models.ForeignKey(
            db_constraint=False,
            null=True,
            on_delete=models.DO_NOTHING,
            related_name="findings",
            to="governance.dataset",
            verbose_name="dataset",
        ),
        "first_seen": models.DateTimeField(verbose_name="first seen"),
        "kind": models.TextField(verbose_name="kind"),
        "last_seen": models.DateTimeField(verbose_name="last seen"),
        "reopened": models.PositiveIntegerField(
            default=0, help_text="How often it has come back.", verbose_name="reopened"
        ),
        "severity": models.TextField(
            choices=[
                ("info", "Info"),
                ("low", "Low"),
                ("medium", "Medium"),
                ("high", "High"),
                ("critical", "Critical"),
            ],
            verbose_name="severity",
        ),
        "state": models.TextField(
            choices=[("open", "Open"), ("accepted", "Accepted"), ("closed", "Closed")],
            default="open",
            verbose_name="state",
        ),
        "subject": models.TextField(verbose_name="subject"),
        "summary": MessageField(verbose_name="summary"),
        "workspace": models.ForeignKey(
            db_constraint=False,
            null=True,
            on_delete=models.DO_NOTHING,
            related_name="findings",
            to="governance.workspace",
            verbose_name="tenant",
        ),
    },
    "notice": {"text": MessageField(), "title": MessageField()},
    "observation": {
        "detail": MessageField(blank=True),
        "outcome": models.TextField(
            choices=[
                ("unjudged", "Unjudged"),
                ("agrees", "Both routes agree"),
                ("mends", "The column fixes an exposed pair"),
                ("match", "Both sides hold the same rows"),
                ("lags", "The mirror lags, so its sides were not compared"),
                ("mismatch", "The sides differ"),
                ("discrepancy", "The column disagrees with the seal or the table"),
                ("error", "Error"),
            ],
            default="unjudged",
        ),
    },
    "port": {
        "column_share": models.PositiveSmallIntegerField(
            default=0,
            help_text="Per cent of datasets that this port routes by the column.",
            verbose_name="column share",
        ),
        "description": models.TextField(blank=True, verbose_name="description"),
        "name": models.TextField(unique=True, verbose_name="name"),
        "strict": models.BooleanField(
            default=True, help_text="Needs the latest committed transaction.", verbose_name="strict"
        ),
    },
    "rowcheck": {"sighting": MessageJSONField(null=True)},
    "usage": {"name": MessageField()},
}


class Migration(migrations.Migration):
    dependencies = [("governance", "0005_quarantined_originals")]

    operations = [
        migrations.CreateModel(
            name="EstateMessage",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        help_text="A hash of the English.", primary_key=True, serialize=False
                    ),
                ),
                ("text", MessageField()),
                ("at", models.DateTimeField(auto_now=True, db_index=True)),
            ],
        ),
        *(migrations.AlterModelOptions(model, options) for model, options in OPTIONS.items()),
        *(
            migrations.AlterField(model, name, field)
            for model, fields in FIELDS.items()
            for name, field in fields.items()
        ),
    ]
