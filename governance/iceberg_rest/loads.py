"""Loading a table: the stored metadata text goes into the answer as it is."""

import hashlib
import logging
from datetime import timedelta

import orjson
from django.http import HttpResponse
from django.utils import timezone

from governance.iceberg_rest import lookup
from governance.iceberg_rest.delegation import (
    AccessDelegation,
    Reach,
    delegate,
    newest_staged,
    way_asked,
)
from governance.iceberg_rest.lookup import TABLE, ResolvedTable
from governance.iceberg_rest.request import CatalogRequest, answer, no_content
from storage.catalog import LoadedTable, metadata, open_catalog

logger = logging.getLogger(__name__)

# With less than this left on its credential, a client is sent a new one and not a 304.
CREDENTIAL_MARGIN = timedelta(minutes=5)


def load_table(call: CatalogRequest) -> HttpResponse:
    found = lookup.find(call, call.name, TABLE)
    snapshots = call.choice("snapshots", ("all", "refs"))
    return table_result(call, found, snapshots=snapshots, held=call.header("IF_NONE_MATCH"))


def table_result(
    call: CatalogRequest, found: ResolvedTable, *, snapshots: str = "all", held: str = ""
) -> HttpResponse:
    """A `LoadTableResult`, or 304 if one of the ETags that the client holds still stands for it."""
    table = open_catalog().load_table(found.readable_ref())
    way = way_asked(call)
    version = version_of(call, table, found, way, snapshots)
    if held and (tag := _still_good(held, version)):
        return HttpResponse(status=304, headers={"ETag": tag})
    access, credential = delegate(call, Reach.of_table(found), way)
    text = table.metadata_text if snapshots == "all" else _only_referenced(table)
    response = answer(
        {"metadata-location": table.metadata_location, "metadata": orjson.Fragment(text), **access}
    )
    expiry = f"-{int(credential.expires_at.timestamp())}" if credential else ""
    response["ETag"] = f'"{version}{expiry}"'
    return response


def version_of(
    call: CatalogRequest,
    table: LoadedTable,
    found: ResolvedTable,
    way: AccessDelegation | None = None,
    snapshots: str = "all",
) -> str:
    """All that an answer depends on, but for the age of its credential."""
    facts = f"{table.metadata_location} {call.actor.id} {found.data_privilege} {way} {snapshots}"
    return hashlib.sha256(facts.encode()).hexdigest()[:32]


def report_metrics(call: CatalogRequest) -> HttpResponse:
    kind = call.body.choice("report-type", ("scan-report", "commit-report"))
    # Java reports on a staged table too, while it commits it: hence the second look.
    found = lookup.search(call, call.name)
    known = found if found and found.kind == TABLE else newest_staged(call)
    table = known or lookup.find(call, call.name, TABLE)
    logger.info(
        "%s on %s by %s: %.2000r", kind, table.id, call.actor, call.body.json.get("metrics")
    )
    return no_content()


def _still_good(held: str, version: str) -> str | None:
    needed_until = (timezone.now() + CREDENTIAL_MARGIN).timestamp()
    for tag in (each.strip().removeprefix("W/").strip('"') for each in held.split(",")):
        known, _, expiry = tag.partition("-")
        lasts = not expiry or (expiry.isdecimal() and float(expiry) > needed_until)
        if known == version and lasts:
            return f'"{tag}"'
    return None


def _only_referenced(table: LoadedTable) -> str:
    document = metadata.parse(table.metadata_text)
    kept = {ref["snapshot-id"] for ref in document["refs"].values()}
    snapshots = [each for each in document["snapshots"] if each["snapshot-id"] in kept]
    return metadata.dump(document | {"snapshots": snapshots})
