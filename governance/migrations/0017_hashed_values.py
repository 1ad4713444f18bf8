from typing import Any

import django.contrib.postgres.fields
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

WRITERS = """
    INSERT INTO governance_writer (dataset_id, principal_id)
    SELECT DISTINCT t.dataset_id, p.id
    FROM dataset_transactions t JOIN governance_principal p ON p.name = t.metadata ->> 'actor'
    WHERE t.metadata ->> 'operation' IN (
        'birth', 'append', 'upsert', 'replace', 'redefine', 'delete', 'evolve', 'write', 'alter'
    )
"""


def record_writers(apps: Any, schema_editor: Any) -> None:
    """A new installation has had no writes, and may have no estate yet."""
    if apps.get_model("governance", "Installation").objects.exists():
        schema_editor.execute(WRITERS)


class Migration(migrations.Migration):
    dependencies = [
        ("governance", "0016_scan_plans"),
    ]

    operations = [
        migrations.CreateModel(
            name="SavedColumn",
            fields=[
                (
                    "column",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="governance.trackedcolumn",
                    ),
                ),
                (
                    "is_intact",
                    models.BooleanField(help_text="It holds only hashes, in every snapshot."),
                ),
                (
                    "chosen_by",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(),
                        help_text="The principals who may have chosen the hashed values.",
                        size=None,
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Writer",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "dataset",
                        "principal",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                (
                    "dataset",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="writers",
                        to="governance.dataset",
                    ),
                ),
                (
                    "principal",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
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
        migrations.RunPython(record_writers, migrations.RunPython.noop),
    ]
