from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("governance", "0004_kept_bytes"),
    ]

    operations = [
        migrations.AddField(
            model_name="quarantinedrow",
            name="original",
            field=models.JSONField(null=True),
        ),
    ]
