from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("catalog", "0003_moved_tables")]

    operations = [
        migrations.AddField(
            model_name="table",
            name="metadata_gzip",
            field=models.BinaryField(db_default=b""),
        ),
        # So that PostgreSQL does not try to compress it again.
        migrations.RunSQL(
            "ALTER TABLE catalog_table ALTER metadata_gzip SET STORAGE EXTERNAL",
            migrations.RunSQL.noop,
        ),
    ]
