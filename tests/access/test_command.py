"""`carbon access` against a running Carbon, over real HTTP."""

import pytest

from carbon.access.command import main
from carbon.local.ports import free_ports
from governance.access.principals import create_first_owners, create_principal
from governance.access.tokens import issue_token
from governance.datasets.tenants import take_over
from governance.decisions.approval import approve
from governance.models import Decision, Grant, Phase, Policy, Principal
from storage.rows.shape import Shape
from tests.access.test_file import EXAMPLE
from tests.governance.describing.calls import change_column, column_tags, new_schema
from tests.governance.iceberg_rest.conftest import uri  # noqa: F401

ORDERS = Shape.parse([{"name": name, "type": "string"} for name in ("email", "country")])
WANTED = EXAMPLE.replace("eastlake", "east").replace("Eastlake", "East")


class Access:
    """Runs the command as a principal. Each run gives its exit status, and leaves `said`."""

    def __init__(self, url, file, capsys):
        self.url, self.file, self.capsys = url, file, capsys

    def as_(self, principal, steward=None):
        self.token = issue_token(principal, "access", actor=steward or principal)
        return self

    def __call__(self, action, *options, text=None):
        if text:
            self.file.write_text(text)
        status = main(
            [action, str(self.file), "--url", self.url, f"--token={self.token}", *options]
        )
        self.said = "".join(self.capsys.readouterr())
        return status

    def exported(self):
        assert self("export") == 0, self.said
        return self.file.read_text()


@pytest.fixture
def access(uri, tmp_path, capsys, monkeypatch):  # noqa: F811
    monkeypatch.setenv("CARBON_HOME", str(tmp_path))
    return Access(uri.removesuffix("/iceberg"), tmp_path / "access.yaml", capsys)


def approve_all(owner):
    # An appointment comes last, since an only owner may approve their own until then.
    waiting = Decision.objects.filter(state="pending")
    for decision in sorted(waiting, key=lambda each: each.kind == "set-role"):
        assert approve(decision, actor=owner).state == "applied"
    return sorted(each.kind for each in waiting)


@pytest.fixture
def orders(estate, access):
    access.as_(estate.owner)
    new_schema(estate.api(), "sales")
    return estate.create("orders", schema="sales", shape=ORDERS, storage_backend="postgres")


@pytest.mark.slow
def test_the_demo_s_export_applied_to_an_empty_installation_leaves_no_difference(
    demo, migrated, access
):
    text = access.as_(demo.principal("viewer")).exported()
    assert (access("plan", "--strict"), access.said) == (0, "No difference.\n")
    assert not any(secret in text for login in demo.logins.values() for secret in login.values())
    migrated.restore()
    take_over(Phase.P5)
    [owner] = create_first_owners({"owner": ""})

    assert access.as_(owner)("plan") == 1
    assert access("apply") == 0, access.said
    assert (access("plan"), "2 waiting for an owner" in access.said) == (1, True)
    assert approve_all(owner) == ["set-policy", "set-role"]

    assert access("plan") == 0, access.said
    assert "No difference. Apart from that: 3 on datasets that do not exist." in access.said
    assert access("plan", "--strict") == 1


@pytest.mark.slow
def test_with_the_same_datasets_another_installation_exports_the_same_text(
    estate, migrated, access, orders
):
    for __ in range(2):
        assert access("apply", text=WANTED) == 0, access.said
        approve_all(estate.second_owner)
    text = access.exported()
    migrated.restore()
    take_over(Phase.P5)
    [owner] = create_first_owners({"owner": ""})

    assert access.as_(owner)("apply") == 0, access.said
    estate.create(
        "orders", schema="sales", shape=ORDERS, actor=Principal.objects.get(name="east-app")
    )
    assert access("apply") == 0, access.said
    approve_all(owner)

    assert access("plan", "--strict") == 0, access.said
    assert access.exported() == text


def test_what_is_held_back_for_a_refused_policy_awaits_no_approval(access, orders):
    assert access("apply", text=WANTED.replace("country =", "missing =")) == 1

    held = [line for line in access.said.splitlines() if "support" in line and "[" in line]
    assert any("cannot be set" in line for line in held), access.said
    assert "is approved" not in "".join(held)


def test_rows_are_granted_only_once_their_policies_are_in_force(estate, access, orders):
    assert access("plan", text=WANTED) == 1
    assert not Principal.objects.filter(name="ana").exists()

    assert (access("apply"), access("apply")) == (0, 0), access.said

    held = Grant.objects.filter(principal__name="support")
    assert (held.exists(), "held back" in access.said) == (False, True)
    assert Grant.objects.filter(principal__name="billing").count() == 2  # It is exempt.
    assert approve_all(estate.second_owner) == ["set-policy", "set-policy"]
    assert (access("apply"), held.count()) == (0, 1)
    assert (
        estate.api(Principal.objects.get(name="ana")).get(f"/objects/{orders.id}/rows").status_code
        == 200
    )


@pytest.mark.slow
def test_nothing_is_removed_unless_asked_and_freeing_data_is_a_decision(estate, access, orders):
    text, api = access.exported(), estate.api()
    for __ in range(2):
        access("apply", text=WANTED.replace("[billing]", "[billing, support]"))
        approve_all(estate.second_owner)
    change_column(api, orders, "country", tags=["geo"])
    before = access.exported()

    assert (access("plan", text=text), access("apply")) == (1, 0)
    assert access.exported() == before
    assert (access("apply", "--prune", text=text), access("apply", "--prune")) == (0, 0), (
        access.said
    )

    assert column_tags(api, "orders") == {"email": ["pii"]}
    assert not Principal.objects.get(name="billing").is_active
    assert Policy.objects.count() == 2
    for decision in Decision.objects.filter(state="pending").order_by("proposed_at"):
        approve(decision, actor=estate.second_owner)
    assert (access("plan", "--prune"), column_tags(api, "orders")) == (0, {}), access.said


def test_joining_an_exempt_group_is_filed(estate, access):
    text = "principals: {g: {kind: group, members: %s}}\n"
    text += "tenants: {east: {policies: {p: {tag: pii, mask: null, except: g}}}}"
    access.as_(estate.owner)("apply", text=text % "[]")
    approve_all(estate.second_owner)

    assert (access("apply", text=text % "viewer"), access("apply")) == (0, 0)

    assert not estate.viewer.groups.exists()
    assert approve_all(estate.second_owner) == ["join-group"]


def test_what_cannot_be_done_is_told_with_its_line(estate, access, orders):
    assert access("apply", text=WANTED.replace("[ana]", "[anna]")) == 2
    assert (
        "access.yaml:6: principals › support › members: There is no principal 'anna'" in access.said
    )
    assert not Principal.objects.filter(name="billing").exists()

    wrong = WANTED.replace("email:", "emial:").replace("country =", "nation =")
    assert access("apply", text=wrong) == 1
    assert "access.yaml:26: there is no such column. Did you mean email?" in access.said
    assert "access.yaml:13: refused: " in access.said
    assert not Grant.objects.filter(principal__name="support").exists()


def test_a_caller_that_sees_only_a_part_gets_no_export(estate, access):
    service = create_principal("ci", "service", actor=estate.owner)
    assert (access.as_(service, estate.owner)("export"), "has no role" in access.said) == (2, True)
    access.token = "carbon_wrong"
    assert access("export") == 2
    access.url = f"http://127.0.0.1:{free_ports(1)[0]}"
    assert (access("export"), "did not answer" in access.said) == (2, True)
    assert not access.file.exists()
