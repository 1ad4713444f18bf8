import uuid

import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.core.serializers.json
import django.db.models.deletion
import django.db.models.functions.datetime
import django.db.models.functions.text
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
            name="ExpiredFile",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("table", models.TextField(db_index=True)),
                ("location", models.TextField(unique=True)),
                ("expired_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                (
                    "of",
                    models.TextField(
                        choices=[
                            ("worker", "A worker is connected to the broker"),
                            ("scheduler", "The scheduler has handed a tick to the broker"),
                            ("tick", "A worker has run a tick"),
                            ("housekeeping", "No record was left past its retention"),
                        ],
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("at", models.DateTimeField(db_default=governance.models.base.Clock())),
            ],
        ),
        migrations.CreateModel(
            name="Measurement",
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
                (
                    "figures",
                    models.JSONField(
                        help_text="By milestone: its value and its total; null if unknown."
                    ),
                ),
            ],
            options={
                "abstract": False,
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
            name="Restore",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("at", models.DateTimeField(db_default=governance.models.base.Clock())),
                (
                    "knows_until",
                    models.DateTimeField(help_text="The last sign of activity in the backup."),
                ),
                ("settled_at", models.DateTimeField(null=True)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="RetentionRun",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "started_at",
                    models.DateTimeField(db_default=governance.models.base.Clock(), db_index=True),
                ),
                ("finished_at", models.DateTimeField(null=True)),
                ("figures", models.JSONField(default=dict)),
                (
                    "left_alone",
                    models.JSONField(default=dict, help_text="Why, by the table's location."),
                ),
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
            name="EngineChoice",
            fields=[
                (
                    "dataset",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="governance.dataset",
                    ),
                ),
                ("engine", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="InheritedDataset",
            fields=[
                (
                    "dataset",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="inherited",
                        serialize=False,
                        to="governance.dataset",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Mirror",
            fields=[
                (
                    "dataset",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="mirror",
                        serialize=False,
                        to="governance.dataset",
                    ),
                ),
                ("snapshot_id", models.BigIntegerField(null=True)),
                ("method", models.TextField()),
                ("rows_copied", models.BigIntegerField()),
                ("synced_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="SyncRequest",
            fields=[
                (
                    "dataset",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="governance.dataset",
                    ),
                ),
                ("requested_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("not_before", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("recopy_asked_at", models.DateTimeField(null=True)),
                ("failures", models.PositiveIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Namespace",
            fields=[
                (
                    "schema",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="namespace",
                        serialize=False,
                        to="governance.schema",
                    ),
                ),
                (
                    "levels",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), size=None
                    ),
                ),
                (
                    "ancestors",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(),
                        default=list,
                        help_text="Schemas, nearest first.",
                        size=None,
                    ),
                ),
                ("properties", models.JSONField(default=dict)),
            ],
        ),
        migrations.CreateModel(
            name="RelocatedTenant",
            fields=[
                (
                    "workspace",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="relocated",
                        serialize=False,
                        to="governance.workspace",
                    ),
                ),
                ("started_at", models.DateTimeField(db_default=governance.models.base.Clock())),
            ],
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
                ("progressed_at", models.DateTimeField(null=True)),
                (
                    "outages",
                    models.JSONField(
                        default=dict, help_text="Planes that could not be reached, and why."
                    ),
                ),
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
                (
                    "seen",
                    models.JSONField(
                        default=dict, help_text="The same, counting only what could be read."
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
            name="CensusPart",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "scope",
                    models.TextField(
                        choices=[("tables", "Tables"), ("estate", "Estate"), ("prefix", "Prefix")]
                    ),
                ),
                ("share", models.JSONField()),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("result", models.JSONField(null=True)),
                (
                    "census",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="parts",
                        to="governance.census",
                    ),
                ),
            ],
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
                ("outages", models.PositiveIntegerField(db_default=0, default=0)),
                (
                    "resume_at",
                    models.DateTimeField(help_text="When it goes on after an outage.", null=True),
                ),
                (
                    "note",
                    models.TextField(blank=True, help_text="Why it waits, or ended as it did."),
                ),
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
            name="Canary",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("port", models.TextField()),
                ("moves", models.TextField(choices=[("authority", "Authority"), ("mode", "Mode")])),
                (
                    "steps",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.PositiveSmallIntegerField(), size=None
                    ),
                ),
                (
                    "share",
                    models.PositiveSmallIntegerField(
                        help_text="The step that it is at, in per cent."
                    ),
                ),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("running", "Running"),
                            ("passed", "Passed"),
                            ("held", "Held"),
                            ("rolled-back", "Rolled Back"),
                            ("stopped", "Stopped"),
                        ],
                        default="running",
                    ),
                ),
                (
                    "verdict",
                    models.TextField(
                        choices=[
                            ("pass", "Pass"),
                            ("fail", "Fail"),
                            ("inconclusive", "Inconclusive"),
                        ],
                        default="inconclusive",
                    ),
                ),
                ("because", models.TextField(blank=True)),
                ("started_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("stepped_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                (
                    "decision",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="canaries",
                        to="governance.decision",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "canaries",
            },
        ),
        migrations.CreateModel(
            name="DeletedKey",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("transaction_id", models.UUIDField()),
                ("key", models.JSONField()),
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
        ),
        migrations.CreateModel(
            name="Equivalence",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("sql", models.TextField()),
                (
                    "datasets",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(), size=None
                    ),
                ),
                ("control", models.TextField()),
                ("candidate", models.TextField()),
                (
                    "verdict",
                    models.TextField(
                        choices=[
                            ("equal", "Equal"),
                            ("different", "Different"),
                            ("inconclusive", "Inconclusive"),
                        ]
                    ),
                ),
                ("because", models.TextField()),
                ("control_rows", models.BigIntegerField(null=True)),
                ("candidate_rows", models.BigIntegerField(null=True)),
                ("control_seconds", models.FloatField(null=True)),
                ("candidate_seconds", models.FloatField(null=True)),
                ("at", models.DateTimeField(db_default=governance.models.base.Clock())),
                (
                    "principal",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="governance.workspace",
                    ),
                ),
            ],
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
            name="FindingChange",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("opened", models.BooleanField(help_text="Otherwise closed.")),
                (
                    "census",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="changes",
                        to="governance.census",
                    ),
                ),
                (
                    "finding",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="changes",
                        to="governance.finding",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="FormerLocation",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("location", models.TextField(db_index=True)),
                ("moved_to", models.TextField()),
                ("left_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                (
                    "copied_through",
                    models.DateTimeField(
                        help_text="Set while a volume's old credentials may still write here: what is newer has yet to be copied, so nothing may be purged.",
                        null=True,
                    ),
                ),
                (
                    "dataset",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="former_locations",
                        to="governance.dataset",
                    ),
                ),
                (
                    "decision",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="former_locations",
                        to="governance.decision",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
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
            name="Identity",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("issuer", models.TextField()),
                ("subject", models.CharField(max_length=255)),
                (
                    "groups",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(),
                        default=list,
                        help_text="Carbon's groups that the provider put it in.",
                        size=None,
                    ),
                ),
                (
                    "asserted_at",
                    models.DateTimeField(help_text="When the newest token seen was issued."),
                ),
                (
                    "principal",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="identity",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "identities",
            },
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
            name="Lease",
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
                ("created_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("ends_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "ending",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("released", "its holder ended it"),
                            ("expired", "its end date passed"),
                            ("revoked", "its holder, a grant or one of its objects is gone"),
                        ],
                    ),
                ),
                (
                    "holder",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="leases",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="LeasedObject",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "ciphertext",
                    models.TextField(blank=True, help_text="The waiting credential, encrypted."),
                ),
                ("expires_at", models.DateTimeField(null=True)),
                ("renew_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("problem", models.TextField(blank=True, help_text="Why the last renewal failed.")),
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
                    "lease",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="leased",
                        to="governance.lease",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Manifest",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "table",
                    models.TextField(help_text="The location of the table that it was read for."),
                ),
                ("location", models.TextField()),
                (
                    "files",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), size=None
                    ),
                ),
                (
                    "borrowed",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(),
                        help_text="Files outside the table's location.",
                        size=None,
                    ),
                ),
                ("data_files", models.BigIntegerField()),
                ("data_bytes", models.BigIntegerField()),
                ("used_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("borrowed", []), _negated=True),
                        fields=["id"],
                        name="borrowers",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("location", "table"), name="one_manifest")
                ],
            },
        ),
        migrations.CreateModel(
            name="MovedMirror",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("port", models.TextField()),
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
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("decision.waiting", "Decision Waiting"),
                            ("canary.failed", "Canary Failed"),
                            ("findings.opened", "Findings Opened"),
                            ("census.overdue", "Census Overdue"),
                            ("notice.test", "Test"),
                        ]
                    ),
                ),
                (
                    "about",
                    models.TextField(help_text="Identifies the event, so that it is told once."),
                ),
                ("title", models.TextField()),
                ("text", models.TextField()),
                ("path", models.TextField(help_text="The console's page for it.")),
                (
                    "data",
                    models.JSONField(
                        default=dict, encoder=django.core.serializers.json.DjangoJSONEncoder
                    ),
                ),
                (
                    "at",
                    models.DateTimeField(db_default=governance.models.base.Clock(), db_index=True),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("kind", "about"), name="told_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "destination",
                    models.TextField(help_text="Its name. The address stays in the settings."),
                ),
                (
                    "state",
                    models.TextField(
                        choices=[("pending", "Pending"), ("sent", "Sent"), ("failed", "Failed")],
                        default="pending",
                    ),
                ),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("attempted_at", models.DateTimeField(null=True)),
                ("not_before", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("error", models.TextField(blank=True, help_text="Why the last attempt failed.")),
                (
                    "notice",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="governance.notice",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
            },
        ),
        migrations.CreateModel(
            name="Observation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "at",
                    models.DateTimeField(db_default=governance.models.base.Clock(), db_index=True),
                ),
                ("port", models.TextField()),
                (
                    "source",
                    models.TextField(
                        choices=[
                            ("traffic", "Traffic"),
                            ("replay", "Replay"),
                            ("application", "Application"),
                        ]
                    ),
                ),
                ("authority", models.TextField()),
                ("shadowed", models.BooleanField()),
                (
                    "served_from",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("postgres", "postgres"),
                            ("iceberg", "iceberg"),
                            ("s3", "s3"),
                            ("supabase_storage", "supabase_storage"),
                        ],
                    ),
                ),
                (
                    "by_column",
                    models.TextField(
                        choices=[
                            ("postgres", "postgres"),
                            ("iceberg", "iceberg"),
                            ("s3", "s3"),
                            ("supabase_storage", "supabase_storage"),
                        ],
                        help_text="Where the column would send it.",
                    ),
                ),
                ("postgres_seconds", models.FloatField(null=True)),
                ("iceberg_seconds", models.FloatField(null=True)),
                (
                    "outcome",
                    models.TextField(
                        choices=[
                            ("unjudged", "Unjudged"),
                            ("agrees", "Both routes agree"),
                            ("mends", "The column mends an exposed pair"),
                            ("match", "Both sides hold the same rows"),
                            ("lags", "The mirror lags, so its sides were not compared"),
                            ("mismatch", "The sides differ"),
                            ("discrepancy", "The column disagrees with the seal or the table"),
                            ("error", "Error"),
                        ],
                        default="unjudged",
                    ),
                ),
                ("detail", models.TextField(blank=True)),
                ("reported_id", models.UUIDField(null=True)),
                (
                    "sides_agreed",
                    models.BooleanField(help_text="Null unless it compared them.", null=True),
                ),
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
                    "reporter",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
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
            name="PurgedObject",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "reason",
                    models.TextField(
                        choices=[
                            ("orphan-object", "Orphan"),
                            ("unreferenced-file", "Unreferenced"),
                            ("former-location", "Former"),
                        ]
                    ),
                ),
                ("location", models.TextField()),
                ("folder", models.TextField()),
                (
                    "table",
                    models.TextField(
                        blank=True, help_text="The location of the live table that held it."
                    ),
                ),
                ("size", models.BigIntegerField()),
                ("modified_at", models.DateTimeField()),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("chosen", "Chosen"),
                            ("spared", "Spared"),
                            ("quarantined", "Quarantined"),
                            ("restored", "Restored"),
                            ("deleted", "Deleted"),
                        ],
                        default="chosen",
                    ),
                ),
                ("note", models.TextField(blank=True)),
                ("changed_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("kept_until", models.DateTimeField(help_text="It cannot be deleted before this.")),
                (
                    "unreached_from",
                    models.TextField(blank=True, help_text="The metadata file last looked at."),
                ),
                (
                    "decision",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="purged_objects",
                        to="governance.decision",
                    ),
                ),
            ],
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
            name="Query",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("sql", models.TextField()),
                ("engine", models.TextField(blank=True)),
                (
                    "datasets",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(),
                        default=list,
                        help_text="The tables that it read.",
                        size=None,
                    ),
                ),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("running", "Running"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="running",
                    ),
                ),
                (
                    "error",
                    models.TextField(
                        blank=True, help_text="The code alone: a message may quote a row."
                    ),
                ),
                ("row_count", models.BigIntegerField(null=True)),
                ("cancel_requested", models.BooleanField(default=False)),
                (
                    "started_at",
                    models.DateTimeField(db_default=governance.models.base.Clock(), db_index=True),
                ),
                ("deadline", models.DateTimeField()),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "principal",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="governance.workspace",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "queries",
            },
        ),
        migrations.CreateModel(
            name="RatchetReport",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("repository", models.TextField()),
                ("at", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("holds", models.BooleanField()),
                ("files", models.PositiveIntegerField()),
                ("counts", models.JSONField(help_text="Offending places, by ratchet.")),
                (
                    "reporter",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Relocation",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("source_location", models.TextField(unique=True)),
                ("target_warehouse_id", models.UUIDField()),
                ("target_location", models.TextField(unique=True)),
                ("started_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                (
                    "dataset",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="governance.dataset",
                    ),
                ),
                (
                    "decision",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="relocations",
                        to="governance.decision",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Replay",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("port", models.TextField()),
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
                        db_index=True,
                        default="queued",
                    ),
                ),
                ("requested_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("finished_at", models.DateTimeField(null=True)),
                ("planned", models.PositiveIntegerField(default=0)),
                ("reads", models.PositiveIntegerField(default=0)),
                ("errors", models.PositiveIntegerField(default=0)),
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
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="RowCheck",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.TextField()),
                ("basis", models.TextField()),
                ("sighting", models.JSONField(null=True)),
                ("checked_at", models.DateTimeField()),
                (
                    "dataset",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="governance.dataset",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="StagedTable",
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
                ("dataset_name", models.TextField()),
                ("table_uuid", models.UUIDField(unique=True)),
                ("location", models.TextField()),
                ("metadata_text", models.TextField()),
                ("expires_at", models.DateTimeField(db_index=True)),
                (
                    "principal",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "schema",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="governance.schema",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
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
                (
                    "postgres_rows",
                    models.TextField(blank=True, help_text="Their fingerprint at that moment."),
                ),
                ("only_in_iceberg", models.BigIntegerField(default=0)),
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
            name="Usage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "level",
                    models.TextField(
                        choices=[
                            ("bucket", "Bucket"),
                            ("prefix", "Prefix"),
                            ("tenant", "Tenant"),
                            ("table", "Table"),
                        ]
                    ),
                ),
                (
                    "key",
                    models.TextField(
                        help_text="Identifies the subject from one census to the next."
                    ),
                ),
                ("name", models.TextField()),
                (
                    "prefix",
                    models.TextField(
                        blank=True, help_text="That of the warehouse which holds a table."
                    ),
                ),
                ("total_objects", models.BigIntegerField()),
                ("total_bytes", models.BigIntegerField()),
                ("data_objects", models.BigIntegerField()),
                ("data_bytes", models.BigIntegerField()),
                ("metadata_objects", models.BigIntegerField()),
                ("metadata_bytes", models.BigIntegerField()),
                ("orphan_objects", models.BigIntegerField()),
                ("orphan_bytes", models.BigIntegerField()),
                ("tables", models.IntegerField(default=0)),
                ("manifests", models.BigIntegerField(null=True)),
                (
                    "snapshots",
                    models.FloatField(help_text="Of several tables, the median.", null=True),
                ),
                (
                    "scan_files",
                    models.BigIntegerField(
                        help_text="The current snapshots' data files.", null=True
                    ),
                ),
                ("scan_bytes", models.BigIntegerField(null=True)),
                (
                    "target_file_bytes",
                    models.BigIntegerField(
                        help_text="Of several tables, the median of those that declare one.",
                        null=True,
                    ),
                ),
                (
                    "census",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="usage",
                        to="governance.census",
                    ),
                ),
                (
                    "dataset",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="governance.dataset",
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="governance.workspace",
                    ),
                ),
            ],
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
        migrations.CreateModel(
            name="Drop",
            fields=[
                (
                    "dataset",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="drop",
                        serialize=False,
                        to="governance.dataset",
                    ),
                ),
                ("schema_name", models.TextField(blank=True)),
                ("purge", models.BooleanField(help_text="The bytes go when the drop expires.")),
                (
                    "held",
                    models.BigIntegerField(help_text="Its PostgreSQL rows, or a volume's files."),
                ),
                (
                    "settled",
                    models.BooleanField(
                        default=False, help_text="The catalog has dropped its table."
                    ),
                ),
                ("dropped_at", models.DateTimeField(db_default=governance.models.base.Clock())),
                ("expires_at", models.DateTimeField(db_index=True)),
                (
                    "actor",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "catalog",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="governance.catalog",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ViewMetadata",
            fields=[
                (
                    "dataset",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="view_metadata",
                        serialize=False,
                        to="governance.dataset",
                    ),
                ),
                ("location", models.TextField()),
                ("metadata_location", models.TextField()),
                ("text", models.TextField()),
                ("filed", models.BooleanField(default=False)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("filed", False)),
                        fields=["dataset"],
                        name="unfiled_views",
                    )
                ],
            },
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
        migrations.AddConstraint(
            model_name="canary",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state", "running")), fields=("port",), name="one_canary"
            ),
        ),
        migrations.AddIndex(
            model_name="equivalence",
            index=django.contrib.postgres.indexes.GinIndex(
                fields=["datasets"], name="equivalences_of_dataset"
            ),
        ),
        migrations.AddIndex(
            model_name="finding",
            index=models.Index(fields=["state", "kind", "severity"], name="findings_by_state"),
        ),
        migrations.AddIndex(
            model_name="finding",
            index=models.Index(fields=["workspace", "state"], name="findings_by_tenant"),
        ),
        migrations.AddIndex(
            model_name="finding",
            index=models.Index(
                models.OrderBy(
                    models.Case(
                        models.When(severity="info", then=models.Value(0)),
                        models.When(severity="low", then=models.Value(1)),
                        models.When(severity="medium", then=models.Value(2)),
                        models.When(severity="high", then=models.Value(3)),
                        models.When(severity="critical", then=models.Value(4)),
                    ),
                    descending=True,
                ),
                models.F("kind"),
                django.db.models.functions.text.Left("subject", 500),
                models.F("id"),
                name="findings_worst_first",
            ),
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
        migrations.AddConstraint(
            model_name="identity",
            constraint=models.UniqueConstraint(fields=("issuer", "subject"), name="one_identity"),
        ),
        migrations.AddIndex(
            model_name="lease",
            index=models.Index(
                condition=models.Q(("ended_at", None)), fields=["ends_at"], name="live_leases"
            ),
        ),
        migrations.AddConstraint(
            model_name="leasedobject",
            constraint=models.UniqueConstraint(fields=("lease", "dataset"), name="leased_once"),
        ),
        migrations.AddConstraint(
            model_name="movedmirror",
            constraint=models.UniqueConstraint(fields=("port", "dataset"), name="moved_once"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("state", "sent"), _negated=True),
                fields=["state", "not_before"],
                name="unsent",
            ),
        ),
        migrations.AddIndex(
            model_name="observation",
            index=models.Index(fields=["port", "at"], name="observations_of_port"),
        ),
        migrations.AddIndex(
            model_name="observation",
            index=models.Index(
                condition=models.Q(("outcome", "unjudged")), fields=["id"], name="unjudged"
            ),
        ),
        migrations.AddConstraint(
            model_name="observation",
            constraint=models.UniqueConstraint(
                condition=models.Q(("reported_id__isnull", False)),
                fields=("reporter", "reported_id"),
                name="reported_once",
            ),
        ),
        migrations.AddIndex(
            model_name="purgedobject",
            index=models.Index(
                condition=models.Q(("state__in", ["chosen", "quarantined"])),
                fields=["state", "folder", "unreached_from"],
                name="unsettled_purges",
            ),
        ),
        migrations.AddIndex(
            model_name="purgedobject",
            index=models.Index(
                fields=["decision", "state", "table", "location"], name="purged_in_order"
            ),
        ),
        migrations.AddIndex(
            model_name="query",
            index=models.Index(fields=["principal", "-started_at"], name="query_history"),
        ),
        migrations.AddIndex(
            model_name="query",
            index=models.Index(
                condition=models.Q(("state", "running")),
                fields=["deadline"],
                name="running_queries",
            ),
        ),
        migrations.AddIndex(
            model_name="ratchetreport",
            index=models.Index(fields=["repository", "-at"], name="latest_report"),
        ),
        migrations.AddConstraint(
            model_name="rowcheck",
            constraint=models.UniqueConstraint(fields=("dataset", "kind"), name="one_row_check"),
        ),
        migrations.AddIndex(
            model_name="usage",
            index=models.Index(fields=["level", "key"], name="usage_over_time"),
        ),
        migrations.AddConstraint(
            model_name="usage",
            constraint=models.UniqueConstraint(fields=("census", "level", "key"), name="one_usage"),
        ),
    ]
