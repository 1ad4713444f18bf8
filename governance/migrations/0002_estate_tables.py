"""The estate's models are unmanaged, so their tables are created here, from plain SQL."""

from pathlib import Path

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("governance", "0001_initial")]

    operations = [migrations.RunSQL([Path(__file__).with_suffix(".sql").read_text()])]
