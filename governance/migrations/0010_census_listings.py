from django.db import migrations, models

import governance.models.census


class Migration(migrations.Migration):
    dependencies = [
        ("governance", "0009_plans"),
    ]

    operations = [
        migrations.CreateModel(
            name="TableListing",
            fields=[
                ("location", models.TextField(primary_key=True, serialize=False)),
                ("version", models.TextField()),
                ("total_objects", models.BigIntegerField()),
                ("listed_at", models.DateTimeField()),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.AddField(
            model_name="census",
            name="lists_bucket",
            field=models.BooleanField(
                db_default=True,
                default=True,
                help_text="Otherwise only the tables that have changed.",
            ),
        ),
        migrations.AddField(
            model_name="usage",
            name="former_bytes",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="usage",
            name="former_objects",
            field=models.BigIntegerField(help_text="What relocations left behind.", null=True),
        ),
        migrations.AlterField(
            model_name="finding",
            name="members",
            field=governance.models.census.HashesField(
                base_field=models.BigIntegerField(),
                db_default=[],
                default=list,
                help_text="A hash of each stray object or lost file that it stands for.",
                size=None,
            ),
        ),
    ]
