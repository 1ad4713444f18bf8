"""Has a census that an earlier release left unfinished start again: its parts have another form.

The parts are deleted and not only emptied, since a part that stopped early has added another for
the rest of its keys, which would then be counted twice.
"""

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def restart(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    database = schema_editor.connection.alias
    censuses = apps.get_model("governance", "Census").objects.using(database)
    running = censuses.filter(state="running")
    for model in ("CensusPart", "Usage"):
        rows = apps.get_model("governance", model).objects.using(database)
        rows.filter(census__in=running).delete()
    running.update(state="queued", started_at=None, attempts=0, step="", steps=0, steps_done=0)


class Migration(migrations.Migration):
    dependencies = [
        ("governance", "0006_messages"),
    ]

    operations = [
        migrations.RunPython(restart, restart),
    ]
