"""The estate's models are unmanaged, so their tables are created here, from plain SQL."""

from pathlib import Path
from typing import Any

from django.db import migrations


def create_unless_attached(apps: Any, schema_editor: Any) -> None:
    """An attached estate's tables are its owner's, and views stand over them already."""
    if "estate_attachment" not in schema_editor.connection.introspection.table_names():
        schema_editor.execute(Path(__file__).with_suffix(".sql").read_text(), params=None)


class Migration(migrations.Migration):
    dependencies = [("governance", "0001_initial")]

    operations = [migrations.RunPython(create_unless_attached)]
