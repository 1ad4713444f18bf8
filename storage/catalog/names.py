"""Checks the names and key prefixes given to a catalog, and finds locations that overlap."""

import re
from itertools import accumulate

from django.db.models import Q

from storage.catalog.interface import TableRef, Warehouse
from storage.errors import BadRequest
from storage.messages import _
from storage.objects.locations import parse

MAX_NAME_BYTES = 1024
MAX_LEVELS = 32
MAX_PREFIX_LENGTH = 512

_UNSTORABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
# A prefix ends up in access policies, where `*`, `?` and `$` have meanings.
_PREFIX = re.compile(r"([A-Za-z0-9_][A-Za-z0-9_.=-]*/)+")


def overlapping(location: str, column: str = "location") -> Q:
    """Matches the rows whose location holds this one, equals it or lies inside it."""
    place = parse(location)
    folders = list(accumulate(place.segments, "{}/{}".format, initial=f"s3://{place.bucket}"))
    holding = [*folders, *(f"{folder}/" for folder in folders)]
    return Q((f"{column}__in", holding)) | Q((f"{column}__startswith", f"{folders[-1]}/"))


def check_name(name: str, subject: str) -> None:
    if not name or _UNSTORABLE.search(name):
        why = _("{subject} must be text without control characters, not {name!r}")
        raise BadRequest(why.format(subject=subject, name=name[:80]))
    if len(name.encode()) > MAX_NAME_BYTES:
        why = _("{subject} may have at most {most} bytes")
        raise BadRequest(why.format(subject=subject, most=MAX_NAME_BYTES))


def check_ref(ref: TableRef) -> None:
    if len(ref.namespace) > MAX_LEVELS:
        raise BadRequest(_("A namespace may have at most {most} levels").format(most=MAX_LEVELS))
    for level in ref.namespace:
        check_name(level, _("A namespace's name"))
    check_name(ref.name, _("A table's name"))
    check_name(str(ref), _("A table's name with its namespace"))


def check_prefix(key_prefix: str) -> None:
    if len(key_prefix) > MAX_PREFIX_LENGTH:
        why = _("A key prefix may have at most {most} characters")
        raise BadRequest(why.format(most=MAX_PREFIX_LENGTH))
    if not _PREFIX.fullmatch(key_prefix):
        why = _(
            "The key prefix {prefix!r} must be folder names of letters, digits and '_.=-', "
            "each starting with a letter, digit or '_' and ending in '/'"
        )
        raise BadRequest(why.format(prefix=key_prefix))


def clash(name: str, key_prefix: str, other: Warehouse) -> bool:
    """Whether a warehouse of this name and prefix could not stand beside the other."""
    theirs = other.key_prefix
    return name == other.name or theirs.startswith(key_prefix) or key_prefix.startswith(theirs)
