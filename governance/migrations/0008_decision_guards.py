from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("governance", "0007_restart_unfinished_censuses")]

    operations = []
