from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("governance", "0008_decision_guards")]

    operations = []
