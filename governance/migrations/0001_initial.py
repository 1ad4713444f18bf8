import uuid

import django.contrib.postgres.fields
import django.core.serializers.json
import django.db.models.deletion
import django.db.models.functions.datetime
import pgtrigger.compiler
import pgtrigger.migrations
from django.conf import settings
from django.db import migrations, models

import governance.models.base


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="AccessEvent",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("at", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("principal", models.TextField()),
                ("action", models.TextField()),
                ("privilege", models.TextField()),
                ("outcome", models.TextField()),
                ("location", models.TextField(blank=True)),
                ("expires_at", models.DateTimeField(null=True)),
                ("detail", models.JSONField(db_default={})),
            ],
            options={
                "db_table": "access_events",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="Catalog",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.TextField()),
                ("is_default", models.BooleanField(db_default=False)),
            ],
            options={
                "db_table": "catalogs",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="Dataset",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.TextField()),
                (
                    "kind",
                    models.TextField(
                        choices=[("table", "Table"), ("view", "View"), ("volume", "Volume")],
                        db_default="table",
                    ),
                ),
                (
                    "tier",
                    models.TextField(
                        choices=[("bronze", "Bronze"), ("silver", "Silver"), ("gold", "Gold")],
                        null=True,
                    ),
                ),
                ("shape", models.JSONField(db_column="schema", null=True)),
                ("view_definition", models.TextField(null=True)),
                ("metadata", models.JSONField(db_default={})),
                ("row_count", models.BigIntegerField(null=True)),
                ("size_bytes", models.BigIntegerField(null=True)),
                (
                    "status",
                    models.TextField(
                        choices=[("active", "Active"), ("deleted", "Deleted")], db_default="active"
                    ),
                ),
                (
                    "storage_backend",
                    models.TextField(
                        choices=[
                            ("postgres", "postgres"),
                            ("iceberg", "iceberg"),
                            ("s3", "s3"),
                            ("supabase_storage", "supabase_storage"),
                        ],
                        db_default="postgres",
                        verbose_name="substrate",
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
            options={
                "db_table": "datasets",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="DatasetRow",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("position", models.BigIntegerField()),
                ("data", models.JSONField()),
            ],
            options={
                "db_table": "dataset_rows",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="DatasetTransaction",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("open", "Open"),
                            ("committed", "Committed"),
                            ("aborted", "Aborted"),
                        ]
                    ),
                ),
                ("committed_at", models.DateTimeField(null=True)),
                ("metadata", models.JSONField(db_default={})),
                ("created_at", models.DateTimeField(db_default=governance.models.base.Clock())),
            ],
            options={
                "verbose_name": "transaction",
                "db_table": "dataset_transactions",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="Project",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.TextField()),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
            options={
                "db_table": "projects",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="ProjectFile",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.TextField()),
                ("kind", models.TextField(choices=[("folder", "Folder"), ("dataset", "Dataset")])),
                ("metadata", models.JSONField(db_default={})),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
            options={
                "db_table": "project_files",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="ReadFlag",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("port", models.TextField(null=True)),
                (
                    "mode",
                    models.TextField(
                        choices=[("off", "off"), ("shadow", "shadow"), ("iceberg", "iceberg")]
                    ),
                ),
            ],
            options={
                "db_table": "lakehouse_read_flags",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="Schema",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.TextField()),
                ("is_default", models.BooleanField(db_default=False)),
            ],
            options={
                "db_table": "schemas",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="SyncLog",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("pending", "Pending"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                        ]
                    ),
                ),
                ("has_identity", models.BooleanField(db_default=False)),
                ("error", models.TextField(null=True)),
                ("started_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("finished_at", models.DateTimeField(null=True)),
            ],
            options={
                "verbose_name": "sync",
                "db_table": "iceberg_sync_log",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="TenantWarehouse",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("warehouse_id", models.UUIDField()),
                ("warehouse_name", models.TextField()),
                ("key_prefix", models.TextField()),
                ("dedicated_storage", models.BooleanField(db_default=False)),
            ],
            options={
                "verbose_name": "registry row",
                "db_table": "tenant_warehouses",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="Workspace",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("slug", models.TextField()),
                ("name", models.TextField()),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
            options={
                "db_table": "workspaces",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="WriteFlag",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("port", models.TextField(null=True)),
                (
                    "mode",
                    models.TextField(
                        choices=[("off", "off"), ("mirror", "mirror"), ("native", "native")]
                    ),
                ),
            ],
            options={
                "db_table": "lakehouse_write_flags",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="PendingTable",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("warehouse_id", models.UUIDField()),
                (
                    "namespace",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), default=list, size=None
                    ),
                ),
                ("name", models.TextField()),
                ("dataset_id", models.UUIDField()),
                ("started_at", models.DateTimeField(db_default=governance.models.base.Clock())),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="ReportedKey",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("service", models.TextField(unique=True)),
                ("fingerprint", models.TextField()),
                (
                    "scope",
                    models.TextField(
                        choices=[("bucket", "Bucket"), ("prefix", "Prefix"), ("unknown", "Unknown")]
                    ),
                ),
                ("works", models.BooleanField()),
                ("reported_at", models.DateTimeField(db_default=governance.models.base.Clock())),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Binding",
            fields=[
                ("warehouse_id", models.UUIDField()),
                (
                    "namespace",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), default=list, size=None
                    ),
                ),
                ("name", models.TextField()),
                (
                    "dataset",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="binding",
                        serialize=False,
                        to="governance.dataset",
                    ),
                ),
                ("table_uuid", models.UUIDField(db_index=True, null=True)),
                ("location", models.TextField()),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Principal",
            fields=[
                ("password", models.CharField(max_length=128, verbose_name="password")),
                (
                    "last_login",
                    models.DateTimeField(blank=True, null=True, verbose_name="last login"),
                ),
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.CharField(max_length=150, unique=True)),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("person", "Person"),
                            ("group", "Group"),
                            ("service", "Service"),
                            ("system", "System"),
                        ]
                    ),
                ),
                (
                    "role",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("owner", "Owner"),
                            ("operator", "Operator"),
                            ("viewer", "Viewer"),
                        ],
                    ),
                ),
                ("is_active", models.BooleanField(default=True, verbose_name="active")),
                ("created_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                (
                    "groups",
                    models.ManyToManyField(
                        blank=True, related_name="members", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ApiToken",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.TextField()),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("created_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("expires_at", models.DateTimeField()),
                ("revoked_at", models.DateTimeField(null=True)),
                (
                    "principal",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tokens",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "API token",
            },
        ),
        migrations.CreateModel(
            name="AuditRecord",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "at",
                    models.DateTimeField(db_default=governance.models.base.Clock(), db_index=True),
                ),
                ("action", models.TextField()),
                ("subject_type", models.TextField()),
                ("subject_id", models.TextField()),
                ("subject", models.TextField(help_text="The subject's name at the time.")),
                (
                    "detail",
                    models.JSONField(
                        default=dict, encoder=django.core.serializers.json.DjangoJSONEncoder
                    ),
                ),
                (
                    "actor",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Census",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "state",
                    models.TextField(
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
                (
                    "trigger",
                    models.TextField(
                        choices=[
                            ("schedule", "Schedule"),
                            ("request", "Request"),
                            ("decision", "Decision"),
                        ]
                    ),
                ),
                (
                    "requested_at",
                    models.DateTimeField(db_default=governance.models.base.Clock(), db_index=True),
                ),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(db_index=True, null=True)),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("step", models.TextField(blank=True)),
                ("steps_done", models.PositiveIntegerField(default=0)),
                ("steps", models.PositiveIntegerField(default=0)),
                (
                    "counts",
                    models.JSONField(
                        default=dict, help_text="Findings seen by kind; null if unknown."
                    ),
                ),
                ("figures", models.JSONField(default=dict)),
                (
                    "unknowns",
                    models.JSONField(default=list, help_text="What could not be read, and why."),
                ),
                ("error", models.TextField(blank=True)),
                (
                    "requester",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "censuses",
            },
        ),
        migrations.CreateModel(
            name="Decision",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("kind", models.TextField()),
                ("params", models.JSONField()),
                ("title", models.TextField()),
                ("reason", models.TextField()),
                ("guards", models.JSONField()),
                ("preview", models.JSONField()),
                ("proposed_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                (
                    "state",
                    models.TextField(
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
                    ),
                ),
                ("decided_at", models.DateTimeField(null=True)),
                (
                    "waiver",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("only-owner", "The proposer was the only active owner"),
                            ("harmless", "A stop or a rollback that exposes nothing"),
                        ],
                    ),
                ),
                ("scheduled_for", models.DateTimeField(null=True)),
                ("applied_at", models.DateTimeField(null=True)),
                ("note", models.TextField(blank=True, help_text="Why it ended as it did.")),
                (
                    "outcome",
                    models.JSONField(
                        default=dict, encoder=django.core.serializers.json.DjangoJSONEncoder
                    ),
                ),
                (
                    "decider",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "proposer",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "undoes",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="undone_by",
                        to="governance.decision",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Comment",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("text", models.TextField()),
                ("at", models.DateTimeField(db_default=governance.models.base.Clock())),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "decision",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="comments",
                        to="governance.decision",
                    ),
                ),
            ],
            options={
                "ordering": ["at"],
            },
        ),
        migrations.CreateModel(
            name="Finding",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("kind", models.TextField()),
                (
                    "key",
                    models.TextField(
                        help_text="Identifies the subject from one census to the next."
                    ),
                ),
                ("subject", models.TextField()),
                (
                    "severity",
                    models.TextField(
                        choices=[
                            ("info", "Info"),
                            ("low", "Low"),
                            ("medium", "Medium"),
                            ("high", "High"),
                            ("critical", "Critical"),
                        ]
                    ),
                ),
                ("summary", models.TextField()),
                (
                    "evidence",
                    models.JSONField(
                        encoder=django.core.serializers.json.DjangoJSONEncoder,
                        help_text="Facts by plane.",
                    ),
                ),
                (
                    "state",
                    models.TextField(
                        choices=[("open", "Open"), ("accepted", "Accepted"), ("closed", "Closed")],
                        default="open",
                    ),
                ),
                ("first_seen", models.DateTimeField()),
                ("last_seen", models.DateTimeField()),
                ("closed_at", models.DateTimeField(null=True)),
                (
                    "reopened",
                    models.PositiveIntegerField(default=0, help_text="How often it has come back."),
                ),
                ("accepted_reason", models.TextField(blank=True)),
                ("accepted_until", models.DateTimeField(null=True)),
                (
                    "accepted_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "dataset",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="findings",
                        to="governance.dataset",
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="findings",
                        to="governance.workspace",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Grant",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "privilege",
                    models.TextField(
                        choices=[
                            ("DESCRIBE", "DESCRIBE"),
                            ("TABLE_READ_DATA", "TABLE_READ_DATA"),
                            ("TABLE_WRITE_DATA", "TABLE_WRITE_DATA"),
                            ("CREATE", "CREATE"),
                            ("MANAGE", "MANAGE"),
                        ]
                    ),
                ),
                (
                    "scope",
                    models.TextField(
                        choices=[
                            ("workspace", "Workspace"),
                            ("catalog", "Catalog"),
                            ("schema", "Schema"),
                            ("dataset", "Dataset"),
                        ]
                    ),
                ),
                ("scope_id", models.UUIDField(db_index=True)),
                ("created_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                (
                    "principal",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="grants",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="grants",
                        to="governance.workspace",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="IdempotentRequest",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=255)),
                ("fingerprint", models.CharField(max_length=64)),
                ("status", models.PositiveSmallIntegerField()),
                ("body", models.BinaryField()),
                ("location", models.TextField(blank=True)),
                (
                    "created_at",
                    models.DateTimeField(db_default=governance.models.base.Clock(), db_index=True),
                ),
                (
                    "principal",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Installation",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                (
                    "phase",
                    models.TextField(
                        choices=[
                            ("before-P0", "Before P0"),
                            ("P0", "P0"),
                            ("P1", "P1"),
                            ("P2", "P2"),
                            ("P3", "P3"),
                            ("P4", "P4"),
                            ("P5", "P5"),
                        ]
                    ),
                ),
                ("shared_warehouse_id", models.UUIDField()),
                ("took_over_at", models.DateTimeField(db_default=governance.models.base.Clock())),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(condition=models.Q(("id", 1)), name="one_installation")
                ],
            },
        ),
        migrations.CreateModel(
            name="PendingCommit",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("actor_name", models.TextField()),
                ("operation", models.TextField()),
                (
                    "base_location",
                    models.TextField(
                        blank=True,
                        help_text="The pointer before a commit that adds no snapshot of Carbon's.",
                    ),
                ),
                ("started_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                (
                    "dataset",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="governance.dataset",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Port",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.TextField(unique=True)),
                ("description", models.TextField(blank=True)),
                (
                    "strict",
                    models.BooleanField(
                        default=True, help_text="Needs the latest committed transaction."
                    ),
                ),
                (
                    "column_share",
                    models.PositiveSmallIntegerField(
                        default=0,
                        help_text="Per cent of datasets that this port routes by the column.",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("column_share__lte", 100)), name="share_is_a_percentage"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="QuarantinedRow",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("verdict", models.TextField()),
                ("transaction_id", models.UUIDField(null=True)),
                ("position", models.BigIntegerField()),
                ("data", models.JSONField()),
                (
                    "dataset",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="governance.dataset",
                    ),
                ),
                (
                    "decision",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="quarantined_rows",
                        to="governance.decision",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Stamp",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "previous",
                    models.TextField(
                        choices=[
                            ("postgres", "postgres"),
                            ("iceberg", "iceberg"),
                            ("s3", "s3"),
                            ("supabase_storage", "supabase_storage"),
                        ]
                    ),
                ),
                (
                    "snapshot_id",
                    models.BigIntegerField(
                        help_text="The snapshot that the rows left in PostgreSQL were found equal to.",
                        null=True,
                    ),
                ),
                ("stamped_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                (
                    "dataset",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="stamps",
                        to="governance.dataset",
                    ),
                ),
                (
                    "decision",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="stamps",
                        to="governance.decision",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Birth",
            fields=[
                (
                    "dataset",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="birth",
                        serialize=False,
                        to="governance.dataset",
                    ),
                ),
                ("born_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                (
                    "actor",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="principal",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("role", "owner"), _negated=True), ("kind", "person"), _connector="OR"
                ),
                name="only_people_own",
            ),
        ),
        migrations.AddIndex(
            model_name="auditrecord",
            index=models.Index(fields=["subject_id", "at"], name="audit_timeline"),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="auditrecord",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update or delete rows from % table', TG_TABLE_NAME;",
                    hash="98d28e67e2b7477d1195b124b9145ccf007efa64",
                    ignore_func_name='"carbon"._pgtrigger_should_ignore',
                    operation="UPDATE OR DELETE",
                    pgid="pgtrigger_append_only_f6b4c",
                    table="governance_auditrecord",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="auditrecord",
            trigger=pgtrigger.compiler.Trigger(
                name="never_truncated",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION '% is append-only', TG_TABLE_NAME;",
                    hash="0d6e7fbe40426b58f0f538ae7d3932c82b2363e2",
                    ignore_func_name='"carbon"._pgtrigger_should_ignore',
                    level="STATEMENT",
                    operation="TRUNCATE",
                    pgid="pgtrigger_never_truncated_ef621",
                    table="governance_auditrecord",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddConstraint(
            model_name="decision",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("state__in", ["scheduled", "applying", "applied"]), _negated=True),
                    models.Q(
                        ("decider__isnull", False),
                        models.Q(
                            models.Q(("decider", models.F("proposer")), _negated=True),
                            models.Q(("waiver", ""), _negated=True),
                            _connector="OR",
                        ),
                    ),
                    _connector="OR",
                ),
                name="approved_by_another_or_waived",
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="decision",
            trigger=pgtrigger.compiler.Trigger(
                name="proposal_is_immutable",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    condition='WHEN (OLD."kind" IS DISTINCT FROM (NEW."kind") OR OLD."params" IS DISTINCT FROM (NEW."params") OR OLD."title" IS DISTINCT FROM (NEW."title") OR OLD."reason" IS DISTINCT FROM (NEW."reason") OR OLD."guards" IS DISTINCT FROM (NEW."guards") OR OLD."preview" IS DISTINCT FROM (NEW."preview") OR OLD."proposer_id" IS DISTINCT FROM (NEW."proposer_id") OR OLD."proposed_at" IS DISTINCT FROM (NEW."proposed_at") OR OLD."undoes_id" IS DISTINCT FROM (NEW."undoes_id"))',
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update rows from % table', TG_TABLE_NAME;",
                    hash="ad594d817c895d7db247a1ed411a1ec976ef024a",
                    ignore_func_name='"carbon"._pgtrigger_should_ignore',
                    operation="UPDATE",
                    pgid="pgtrigger_proposal_is_immutable_48d32",
                    table="governance_decision",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="decision",
            trigger=pgtrigger.compiler.Trigger(
                name="never_deleted",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot delete rows from % table', TG_TABLE_NAME;",
                    hash="16599ca50e6107da6705a4338c605c63becbbf00",
                    ignore_func_name='"carbon"._pgtrigger_should_ignore',
                    operation="DELETE",
                    pgid="pgtrigger_never_deleted_80d0b",
                    table="governance_decision",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="decision",
            trigger=pgtrigger.compiler.Trigger(
                name="ended_is_final",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    condition="WHEN (NOT (OLD.\"state\" IN ('pending', 'scheduled', 'applying')))",
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update rows from % table', TG_TABLE_NAME;",
                    hash="b0621101d0f4feb4bf129ccc1cd03a1353412a0e",
                    ignore_func_name='"carbon"._pgtrigger_should_ignore',
                    operation="UPDATE",
                    pgid="pgtrigger_ended_is_final_09617",
                    table="governance_decision",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="comment",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update or delete rows from % table', TG_TABLE_NAME;",
                    hash="ad9ea9e68ab47799b0f40ec6fd8c08a1d9cd1326",
                    ignore_func_name='"carbon"._pgtrigger_should_ignore',
                    operation="UPDATE OR DELETE",
                    pgid="pgtrigger_append_only_4c72f",
                    table="governance_comment",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="comment",
            trigger=pgtrigger.compiler.Trigger(
                name="never_truncated",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION '% is append-only', TG_TABLE_NAME;",
                    hash="bc11b85b19a398f536cbbc6935bace9ac9ba688e",
                    ignore_func_name='"carbon"._pgtrigger_should_ignore',
                    level="STATEMENT",
                    operation="TRUNCATE",
                    pgid="pgtrigger_never_truncated_8dc76",
                    table="governance_comment",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddIndex(
            model_name="finding",
            index=models.Index(fields=["state", "kind"], name="findings_by_state"),
        ),
        migrations.AddConstraint(
            model_name="finding",
            constraint=models.UniqueConstraint(fields=("kind", "key"), name="one_finding"),
        ),
        migrations.AddConstraint(
            model_name="finding",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("state", "accepted"), _negated=True),
                    ("accepted_until__isnull", False),
                    _connector="OR",
                ),
                name="acceptance_expires",
            ),
        ),
        migrations.AddConstraint(
            model_name="grant",
            constraint=models.UniqueConstraint(
                fields=("principal", "scope_id", "privilege"), name="one_grant"
            ),
        ),
        migrations.AddConstraint(
            model_name="idempotentrequest",
            constraint=models.UniqueConstraint(fields=("principal", "key"), name="one_answer"),
        ),
    ]
