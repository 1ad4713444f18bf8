"""A tenant on a running stack, as an outside engine knows it."""

import json
from dataclasses import dataclass

# The stack is another process with settings of its own, so the tenant is founded from inside it.
FOUND = """
import json
from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.access.tokens import issue_token
from governance.datasets.tenants import create_tenant
from governance.models import Principal, Privilege

owner = Principal.objects.get(name="owner")
app = create_principal("{slug}-app", "service", actor=owner)
tenant = create_tenant("{slug}", "{slug}", dedicated={dedicated}, actor=owner)
grant(app, Privilege, tenant, actor=owner)
print(json.dumps(issue_token(app, "engine", actor=owner)))
"""


@dataclass(frozen=True)
class Tenant:
    uri: str
    warehouse: str
    principal: str
    token: str


def found_tenant(stack, slug, *, dedicated=True):
    script = FOUND.format(slug=slug, dedicated=dedicated)
    done = stack.carbon("shell", "--no-imports", "-c", script)
    assert done.returncode == 0, done.stderr
    return Tenant(f"{stack.url}/iceberg", slug, f"{slug}-app", json.loads(done.stdout))
