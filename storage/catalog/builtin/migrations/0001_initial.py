import uuid

import django.contrib.postgres.fields
import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models

# Every commit rewrites the metadata text, and the default compression would be most of its cost.
FAST_COMPRESSION = """
DO $$ BEGIN
    ALTER TABLE catalog_table ALTER metadata_text SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    ALTER TABLE catalog_table ALTER metadata_text SET STORAGE EXTERNAL;
END $$
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Warehouse",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("name", models.TextField(unique=True)),
                ("key_prefix", models.TextField(unique=True)),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Table",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "namespace",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), size=None
                    ),
                ),
                ("name", models.TextField()),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("reserved", "Reserved"),
                            ("live", "Live"),
                            ("dropped", "Dropped"),
                            ("purging", "Purging"),
                        ]
                    ),
                ),
                ("uuid", models.UUIDField()),
                ("location", models.TextField(unique=True)),
                ("metadata_location", models.TextField()),
                ("metadata_text", models.TextField()),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("dropped_at", models.DateTimeField(null=True)),
                ("expires_at", models.DateTimeField(null=True)),
                (
                    "warehouse",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="tables",
                        to="catalog.warehouse",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        fields=["warehouse", "namespace", "name"], name="catalog_table_name"
                    ),
                    models.Index(
                        condition=models.Q(("expires_at__isnull", False)),
                        fields=["expires_at"],
                        name="catalog_table_expiry",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("state__in", ["reserved", "live"])),
                        fields=("warehouse", "namespace", "name"),
                        name="catalog_table_name_once",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("expires_at", None), ("state", "live")),
                            models.Q(
                                ("expires_at__isnull", False),
                                ("state__in", ["reserved", "purging"]),
                            ),
                            models.Q(
                                ("dropped_at__isnull", False),
                                ("expires_at__isnull", False),
                                ("state", "dropped"),
                            ),
                            _connector="OR",
                        ),
                        name="catalog_table_expires_unless_live",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Grant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("identity", models.TextField()),
                (
                    "warehouse",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="grants",
                        to="catalog.warehouse",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("warehouse", "identity"), name="catalog_grant_once"
                    )
                ],
            },
        ),
        migrations.RunSQL(FAST_COMPRESSION, migrations.RunSQL.noop),
    ]
