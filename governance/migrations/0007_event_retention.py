"""Lets access events go once they are past their retention, and no sooner."""

from typing import Any

from django.db import migrations

from governance.estate import event_guard


def guard_unless_attached(apps: Any, schema_editor: Any) -> None:
    """Attaching guards the events that Carbon keeps beside an owner's estate."""
    if "estate_attachment" not in schema_editor.connection.introspection.table_names():
        for statement in event_guard.triggers("public.access_events", "public.refuse_change"):
            schema_editor.execute(statement, params=None)


class Migration(migrations.Migration):
    dependencies = [("governance", "0006_operations")]

    operations = [migrations.RunPython(guard_unless_attached)]
