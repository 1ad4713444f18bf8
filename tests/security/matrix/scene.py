"""Two tenants, the callers, and one of everything of east's that a route can name."""

import re
from dataclasses import dataclass
from datetime import timedelta
from hashlib import sha256

from axes.models import AccessAttempt
from django.utils import timezone

from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.access.tokens import issue_token
from governance.census.acceptances import fingerprint_of
from governance.datasets import search
from governance.datasets.drops import drop_object
from governance.datasets.policies import set_policy
from governance.decisions import approval, proposals
from governance.decisions.kind import parse
from governance.models import (
    Compaction,
    Dataset,
    Delivery,
    Finding,
    Installation,
    Phase,
    Port,
    Privilege,
    ReadFlag,
    Replay,
    RetentionRun,
)
from governance.vending.leases import open_lease
from tests.admin.factories import client_of, furnish, running_plan
from tests.governance.iceberg_rest.engine import Engine, ok
from tests.governance.iceberg_rest.views import create_view
from tests.support.demo import take_census
from tests.support.planes import built_once
from tests.support.servers import minio


@dataclass(frozen=True)
class Scene:
    things: dict[str, str]
    tokens: dict[str, str]  # By caller, as are the session cookies.
    sessions: dict[str, str]
    east_marks: re.Pattern
    west_marks: re.Pattern


@built_once
def build_scene(estate):
    people = callers_of(estate)
    return Scene(
        things=things_of(estate, people["member"]),
        tokens={name: issue_token(each, "t", actor=each) for name, each in people.items()},
        sessions={
            name: client_of(each).cookies.output(attrs=[], header="").strip()
            for name, each in people.items()
        },
        east_marks=marks_of(estate.east),
        west_marks=marks_of(estate.west),
    )


def callers_of(estate):
    people = {"viewer": estate.viewer, "operator": estate.operator, "owner": estate.owner}
    for name, tenant in [("member", estate.east), ("foreign", estate.west)]:
        people[name] = create_principal(name, "person", actor=estate.owner)
        grant(people[name], Privilege, tenant, actor=estate.owner)
    return people


def things_of(estate, member):
    """By the names that expectations.py puts in braces."""
    furniture = furnish(estate, "eastern")
    Port.objects.update(name="export", description="")  # Any principal may see a port.
    Delivery.objects.update(destination="owners")
    engine, api = Engine(estate, member), estate.api(member)
    table, dropped = estate.create("eastern_table"), estate.create("eastern_dropped")
    western = estate.create("western_table", workspace="west", actor=estate.west_app)
    estate.append(table, [{"id": 1}])
    dropped_metadata = ok(engine.load(dropped.name))["metadata-location"]
    drop_object(dropped.id, purge=False, actor=member)
    view = ok(create_view(engine, "SELECT 1", "eastern_view"))
    ok(engine.create_namespace("eastern_empty"))
    query = {"workspace": "east", "sql": f"SELECT id FROM {table.name}"}
    open_lease([western.id], Privilege.TABLE_READ_DATA, actor=estate.west_app)
    for each in (table, western):
        ReadFlag.objects.create(port="export", dataset=each, mode="shadow")
    pending, applied = (
        proposals.propose(
            parse("set-role", {"person": name, "role": "operator"}), "Why", actor=estate.operator
        )
        for name in (furniture.principal.name, "second-owner")
    )
    approval.approve(applied, actor=estate.owner)
    AccessAttempt.objects.create(username=furniture.principal.name, failures_since_start=5)
    # A lockout lasts 15 minutes, and on a slow machine the tests of one scene take longer.
    AccessAttempt.objects.update(attempt_time=timezone.now() + timedelta(days=1))
    plan = running_plan(estate, "planned")
    census = take_census()
    Installation.objects.update(phase=Phase.P2)  # From which a port can be replayed.
    catalog = estate.east.catalogs.get(is_default=True)
    search.refresh_all()  # Or else the first search would.
    things = vars(furniture) | {
        "census": census,
        "compaction": Compaction.objects.create(
            dataset=table, workspace=estate.east, state="complete", finished_at=timezone.now()
        ),
        "retention_run": RetentionRun.objects.create(state="complete", finished_at=timezone.now()),
        "east": estate.east,
        "table": table,
        "table_name": table.name,
        "file_url": f"{minio.settings['CARBON_S3_ENDPOINT']}/{table.binding.location[5:]}/data/a",
        "dropped": dropped,
        "dropped_metadata": dropped_metadata,
        "view_name": "eastern_view",
        "view_metadata": view["metadata-location"],
        "prefix": catalog,
        "schema": table.schema,
        "column": "id",
        "namespace": "default",
        "empty_namespace": "eastern_empty",
        "query": api.post("/sql", query).json()["id"],
        "equivalence": api.post("/equivalences", query | {"candidate": "postgres"}).json()["id"],
        "lease": open_lease([table.id], Privilege.TABLE_READ_DATA, actor=member),
        "port_name": "export",
        "replay": Replay.objects.create(port="export", requester=estate.operator, state="complete"),
        "policy": set_policy(estate.east, "eastern", tag="pii", mask="null", actor=estate.owner),
        "plan": plan,
        "scan_plan": ok(engine.send("POST", "namespaces/default/tables/eastern_table/plan"))[
            "plan-id"
        ],
        "pending": pending,
        "applied": applied,
        "accepted": Finding.objects.get(kind="prefix-drift"),
        "check": "stranded-rows",
        "shown": sha256(
            fingerprint_of(Finding.objects.get(id=furniture.finding.id)).encode()
        ).hexdigest(),
        "kind": "set-role",
        "phase": "P1",
        "section": "summary",
        "tomorrow": (timezone.now() + timedelta(1)).isoformat(),
    }
    return {name: str(getattr(thing, "pk", thing)) for name, thing in things.items()}


def marks_of(tenant):
    """Whatever would give the tenant away: its names, its ids and its prefix."""
    datasets = Dataset.objects.filter(project__workspace=tenant)
    ids = [tenant.id, *datasets.values_list("id", flat=True)]
    ids += tenant.catalogs.values_list("id", flat=True)
    ids += datasets.exclude(binding=None).values_list("binding__location", flat=True)
    return re.compile(rf"\b{tenant.slug}(?:ern\w*|\b)|" + "|".join(map(re.escape, map(str, ids))))
