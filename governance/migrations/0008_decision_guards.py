import uuid

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import governance.models.base


class Migration(migrations.Migration):
    dependencies = [
        ("governance", "0007_restart_unfinished_censuses"),
    ]

    operations = [
        migrations.AddField(
            model_name="canary",
            name="samples",
            field=models.JSONField(db_default={}, default=dict, help_text="Its counts, by step."),
        ),
        migrations.AddField(
            model_name="decision",
            name="guards_at",
            field=models.DateTimeField(help_text="When that review was.", null=True),
        ),
        migrations.AddField(
            model_name="decision",
            name="latest_guards",
            field=governance.models.base.MessageJSONField(
                help_text="As a review found them.", null=True
            ),
        ),
        migrations.AddField(
            model_name="decision",
            name="reviewed_at",
            field=models.DateTimeField(
                db_default=governance.models.base.Clock(),
                help_text="When Carbon last looked whether it has gone stale.",
            ),
        ),
        migrations.AlterField(
            model_name="decision",
            name="resume_at",
            field=models.DateTimeField(help_text="When it goes on after a pause.", null=True),
        ),
        migrations.CreateModel(
            name="GuardRun",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("kind", models.TextField()),
                ("params", models.JSONField()),
                (
                    "at",
                    models.DateTimeField(
                        help_text="When the approval is for, if not for now.", null=True
                    ),
                ),
                ("requested_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("done", models.PositiveIntegerField(default=0)),
                ("total", models.PositiveIntegerField(default=0)),
                ("finished_at", models.DateTimeField(null=True)),
                ("plan", governance.models.base.MessageJSONField(null=True)),
                ("refusal", governance.models.base.MessageJSONField(null=True)),
                (
                    "decision",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="guard_runs",
                        to="governance.decision",
                    ),
                ),
                (
                    "requester",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
    ]
