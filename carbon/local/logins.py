"""Keeps the file of logins that `carbon up` made in step with the database."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import compress

from django.conf import settings
from django.contrib.auth.hashers import check_password

from carbon.home import Home, Logins, write_private


def still_valid(home: Home) -> Logins:
    """Returns the logins, after forgetting each password that has been changed since."""
    from governance.models import Principal  # Late: Django is set up after this is imported.

    if not home.logins.exists():
        return {}
    logins: Logins = json.loads(home.logins.read_text())
    people = [name for name, login in logins.items() if "password" in login]
    hashes = dict(Principal.objects.filter(name__in=people).values_list("name", "password"))

    def has_changed(name: str) -> bool:
        return not (name in hashes and check_password(logins[name]["password"], hashes[name]))

    with ThreadPoolExecutor() as threads:  # A password's hash is slow on purpose.
        changed = list(compress(people, threads.map(has_changed, people)))
    for name in changed:
        del logins[name]["password"]
    if changed:
        write_private(home.logins, logins)
    return logins


def remember(home: Home, name: str, password: str) -> None:
    """Records a new password, if it is for one of the running stack's own logins."""
    if home.running_settings().get("CARBON_DATABASE_URL") != settings.DATABASE_URL:
        return
    logins = json.loads(home.logins.read_text()) if home.logins.exists() else {}
    if name in logins:
        logins[name]["password"] = password
        write_private(home.logins, logins)
        if home.local.exists():
            write_private(home.local, json.loads(home.local.read_text()) | {"logins": logins})
