"""The `carbon` command."""

import os
import sys


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "carbon.settings")
    from django.core.management import execute_from_command_line

    execute_from_command_line(["carbon", *sys.argv[1:]])
