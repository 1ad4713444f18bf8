"""Copies the database to a file and back, with PostgreSQL's own tools. The bucket is not in it."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import NamedTemporaryFile

from django.conf import settings
from django.db import connection
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from carbon.local import binaries
from governance.estate.attachment import current_mode
from governance.models import Installation
from governance.refusals import Conflict, Invalid


def dump(file: Path) -> None:
    """Writes one snapshot of the database and the built-in catalog, while Carbon runs."""
    if current_mode():
        raise Conflict("This estate is attached. Back it up with the tools of its own database.")
    if file.exists():
        raise Conflict(f"{file} exists, and a backup never replaces another.")
    # Written aside, so that a file with the name that was asked for is always whole.
    with NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.") as draft:
        _run("pg_dump", "--format=custom", f"--file={draft.name}", *_database())
        os.link(draft.name, file)


def load(file: Path) -> None:
    """Restores a backup into an empty database, in one transaction."""
    if connection.introspection.table_names(include_views=True):
        raise Conflict("The database is not empty. Restore into a new one, before `migrate`.")
    if f" {Installation._meta.db_table} " not in _run("pg_restore", "--list", "--", str(file)):
        raise Invalid(f"{file} is not a backup of Carbon.")
    options = ("--single-transaction", "--no-owner", "--no-acl")
    _run("pg_restore", *options, *_database(), "--", str(file))


def _database() -> list[str]:
    """Returns the connection's options, without the password: any user can read a command line."""
    parts = conninfo_to_dict(settings.DATABASE_URL)
    parts.pop("password", None)
    return [f"--dbname={make_conninfo('', **parts)}", "--no-password"]


def _run(tool: str, *arguments: str) -> str:
    password = conninfo_to_dict(settings.DATABASE_URL).get("password")
    done = subprocess.run(
        [_find(tool), *arguments],
        env=os.environ | ({"PGPASSWORD": str(password)} if password else {}),
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise Invalid(f"{tool} failed, and nothing was changed.\n{done.stderr.strip()}")
    return done.stdout


def _find(tool: str) -> str:
    """Finds the tool on the PATH, or installs it if that is missing or too old for the server."""
    if found := shutil.which(tool):
        said = subprocess.run([found, "--version"], capture_output=True, text=True).stdout
        connection.ensure_connection()
        major = re.search(r"\d+", said)
        if major and int(major[0]) >= connection.connection.info.server_version // 10_000:
            return found
    return str(binaries.install() / tool)
