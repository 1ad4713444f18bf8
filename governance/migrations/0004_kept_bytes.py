import django.contrib.postgres.fields
import django.db.models.deletion
from django.apps.registry import Apps
from django.conf import settings
from django.db import migrations, models

import governance.models.base


def mark_invented_retention(apps: Apps, schema_editor: object) -> None:
    """Tables that were registered or adopted. Retention looks at each before it expires any."""
    records = apps.get_model("governance", "AuditRecord").objects
    bindings = apps.get_model("governance", "Binding").objects
    datasets = [
        *bindings.filter(namespace=["adopted"]).values_list("dataset_id", flat=True),
        *records.filter(action="adopted").values_list("subject_id", flat=True),
        *records.filter(action="drop-cancelled").values_list("detail__successor", flat=True),
    ]
    births = apps.get_model("governance", "Birth").objects
    births.filter(pk__in=datasets).update(retention_in_doubt=True)


def reopen_accepted_losses(apps: Apps, schema_editor: object) -> None:
    """A loss could grow under its acceptance, and nothing says what the owner saw."""
    findings = apps.get_model("governance", "Finding").objects
    findings.filter(state="accepted", kind__in=["missing-table", "unrecoverable-drop"]).update(
        state="open", accepted_by=None, accepted_reason="", accepted_until=None
    )


def describe_retention_runs(apps: Apps, schema_editor: object) -> None:
    runs = apps.get_model("governance", "RetentionRun").objects
    runs.update(state="running", requested_at=models.F("started_at"))
    finished = runs.exclude(finished_at=None)
    finished.update(state="complete")
    finished.exclude(left_alone={}).update(state="partial")


def forget_manifests(apps: Apps, schema_editor: object) -> None:
    """They are read again, for the other spellings of the files that they name."""
    apps.get_model("governance", "Manifest").objects.all().delete()


class Migration(migrations.Migration):
    dependencies = [
        ("governance", "0003_birth_details"),
    ]

    operations = [
        migrations.AddField(
            model_name="birth",
            name="retention_in_doubt",
            field=models.BooleanField(
                db_default=False,
                help_text="An earlier release may have invented its table's retention.",
            ),
        ),
        migrations.AddField(
            model_name="finding",
            name="members",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(),
                db_default=[],
                default=list,
                help_text="A hash of each stray object or lost file that it stands for.",
                size=None,
            ),
        ),
        migrations.AddField(
            model_name="formerlocation",
            name="versions",
            field=models.JSONField(
                help_text="Meanwhile, the version of each file here and of its copy.", null=True
            ),
        ),
        migrations.AddField(
            model_name="retentionrun",
            name="error",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="retentionrun",
            name="requested_at",
            field=models.DateTimeField(db_default=governance.models.base.Clock()),
        ),
        migrations.AddField(
            model_name="retentionrun",
            name="requester",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="retentionrun",
            name="state",
            field=models.TextField(
                choices=[
                    ("queued", "Queued"),
                    ("running", "Running"),
                    ("complete", "Complete"),
                    ("partial", "Partial"),
                    ("failed", "Failed"),
                ],
                default="queued",
            ),
        ),
        migrations.AlterField(
            model_name="formerlocation",
            name="moved_to",
            field=models.TextField(db_index=True),
        ),
        migrations.AlterField(
            model_name="retentionrun",
            name="started_at",
            field=models.DateTimeField(db_index=True, null=True),
        ),
        migrations.RunPython(mark_invented_retention, migrations.RunPython.noop),
        migrations.RunPython(reopen_accepted_losses, migrations.RunPython.noop),
        migrations.RunPython(describe_retention_runs, migrations.RunPython.noop),
        migrations.RunPython(forget_manifests, migrations.RunPython.noop),
    ]
