import django.db.models.deletion
from django.db import migrations, models

import governance.models.base

# The subject of an exposed pair was in English.
WITHOUT_VIA = """
    UPDATE governance_finding
    SET subject = left(subject, -length(' via ' || port)) || ' → ' || port
    FROM (SELECT id AS pair, evidence #>> '{index,port}' AS port FROM governance_finding) AS ports
    WHERE id = pair AND kind = 'exposed-pair' AND right(subject, length(port) + 5) = ' via ' || port
"""


class Migration(migrations.Migration):
    dependencies = [
        ("governance", "0008_decision_guards"),
    ]

    operations = [
        migrations.CreateModel(
            name="PlanRun",
            fields=[
                (
                    "decision",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="run",
                        serialize=False,
                        to="governance.decision",
                    ),
                ),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("running", "Running"),
                            ("done", "Done"),
                            ("stopped", "Stopped"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="running",
                    ),
                ),
                (
                    "note",
                    governance.models.base.MessageField(
                        blank=True, help_text="What it waits for, or why it ended early."
                    ),
                ),
                ("started_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("finished_at", models.DateTimeField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("state", "running")), fields=("state",), name="one_plan"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="PlanStep",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveSmallIntegerField(help_text="From 1.")),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "decision",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="step",
                        to="governance.decision",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="governance.planrun",
                    ),
                ),
            ],
            options={
                "ordering": ["number"],
                "constraints": [models.UniqueConstraint(fields=("run", "number"), name="one_step")],
            },
        ),
        migrations.RunSQL(WITHOUT_VIA, migrations.RunSQL.noop),
    ]
