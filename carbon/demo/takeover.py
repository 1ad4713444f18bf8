"""Carbon's own records, once the old application's work is done."""

from carbon.demo import plan
from carbon.demo.index import PORTS
from carbon.home import Logins
from carbon.keys import fingerprint
from governance.access.grants import grant
from governance.access.principals import create_first_owners, create_principal, new_password
from governance.access.tokens import issue_token
from governance.datasets.tenants import take_over
from governance.models import (
    Binding,
    Dataset,
    Phase,
    Port,
    Principal,
    Privilege,
    ReportedKey,
    Role,
    Workspace,
)
from storage.tables.table import IcebergTable

OWNERS = ("owner", "second-owner")
READ = (Privilege.DESCRIBE, Privilege.TABLE_READ_DATA)
SERVICES = {
    **{
        f"{tenant}-app": (tenant, tuple(Privilege))
        for tenant in (plan.DATA_OWNER, "borealis", "eastlake", "fjord")
    },
    "eastlake-reader": ("eastlake", READ),
}
# By service: the key that it holds, and whether that works.
KEYS = {
    "warehouse-writer": ("current", True),
    "duck-server": ("current", True),
    "local-env": ("rotated", False),
}


def govern(datasets: list[plan.Dataset], tables: dict[str, IcebergTable]) -> None:
    take_over(Phase.P0)
    Binding.objects.bulk_create(
        Binding.to(table.loaded, Dataset(id=dataset.id))
        for dataset in datasets
        if (table := tables.get(dataset.table_name))
    )
    Port.objects.bulk_create(Port(name=name, description=what) for name, (_, what) in PORTS.items())
    ReportedKey.objects.bulk_create(
        ReportedKey(
            service=service,
            fingerprint=fingerprint(key),
            scope=ReportedKey.Scope.BUCKET,
            works=works,
        )
        for service, (key, works) in KEYS.items()
    )


def create_logins() -> Logins:
    workspaces = {workspace.slug: workspace for workspace in Workspace.objects.all()}
    passwords = {name: new_password() for name in (*OWNERS, "operator", "viewer")}
    people = create_first_owners({name: passwords[name] for name in OWNERS})
    owner = people[0]
    people += [
        create_principal(
            role, Principal.Kind.PERSON, role=role, password=passwords[role], actor=owner
        )
        for role in (Role.OPERATOR.value, Role.VIEWER.value)
    ]
    logins = {}
    for person in people:
        if person.is_operator:
            grant(person, [Privilege.TABLE_READ_DATA], workspaces[plan.DATA_OWNER], actor=owner)
        token = issue_token(person, "demo", actor=person)
        logins[person.name] = {"password": passwords[person.name], "token": token}
    for name, (tenant, privileges) in SERVICES.items():
        service = create_principal(name, Principal.Kind.SERVICE, actor=owner)
        grant(service, privileges, workspaces[tenant], actor=owner)
        logins[name] = {"token": issue_token(service, "demo", actor=owner)}
    return logins
