"""What holds for every ModelAdmin: it only shows, and its actions only lead to a proposal."""

from urllib.parse import parse_qsl, urlsplit
from uuid import uuid4

import pytest
from django.forms.models import model_to_dict
from django.urls import reverse
from django.utils.html import escape

from governance.admin.base import PAGE_SIZE
from governance.admin.site import site
from governance.decisions import approval
from governance.decisions.proposals import propose_undo
from governance.models import (
    ApiToken,
    DatasetRow,
    Decision,
    Grant,
    IdempotentRequest,
    QuarantinedRow,
    ReadFlag,
    StagedTable,
    SyncLog,
    TenantWarehouse,
    WriteFlag,
)
from tests.admin.factories import IN_POSTGRES, MARKUP, client_of, lists, says, url
from tests.support.estate import everything


def act(client, name, action, *rows):
    ticked = [getattr(row, "pk", row) for row in rows]
    return client.post(url(name), {"action": action, "index": 0, "_selected_action": ticked})


def test_each_registered_admin_passes_djangos_checks_and_has_a_list(estate):
    listed = {changelist.model_admin for _address, changelist in lists(client_of(estate.viewer))}
    assert listed > set(site._registry.values())
    assert site.check(None) == []


@pytest.mark.slow
def test_no_admin_form_or_action_changes_a_record(estate, furnished):
    client, before = client_of(estate.owner), everything()
    changes = {"storage_backend": "postgres", "phase": "P5", "mode": "iceberg", "column_share": 100}
    changes |= {"key_prefix": "elsewhere/", "role": "owner", "post": "yes"}
    for address, changelist in lists(client):
        name = changelist.opts.model_name
        for row in changelist.result_list[:1]:
            form = {k: v for k, v in model_to_dict(row).items() if isinstance(v, str)} | changes
            for route in ("add", f"{row.pk}/change", f"{row.pk}/delete"):
                assert client.post(f"/governance/{name}/{route}/", form).status_code == 404
            for action in (
                "delete_selected",
                *changelist.model_admin.get_actions(client.get(address).wsgi_request),
            ):
                ticked = form | {"action": action, "_selected_action": row.pk}
                for button in ("_save", "index"):
                    assert client.post(address, ticked | {button: 0}).status_code < 500
    for page in (url("transaction", furnished.transaction), url("lease", furnished.lease)):
        assert client.post(page, changes).status_code == 403
    assert everything() == before


def test_an_action_leads_to_its_proposal_with_the_params_filled_in(estate, furnished):
    client, plain = client_of(estate.operator), estate.create("plain", storage_backend="postgres")
    other = estate.create("other", storage_backend="postgres")
    read, write = ReadFlag.objects.create(mode="shadow"), WriteFlag.objects.get()
    sync, registry, port = SyncLog.objects.first(), furnished.tenant.registry, furnished.port
    table, tenant = {"object": str(furnished.dataset.id)}, {"workspace": furnished.tenant.slug}
    for name, action, rows, kind, params in [
        ("datasets", "promote", [plain, other], "promote", {"objects": f"{other.id}\n{plain.id}"}),
        ("read-flags", "change_mode", [read], "set-read-flag", {}),
        (
            "write-flags",
            "unset",
            [write],
            "set-write-flag",
            table | {"port": port.name, "mode": "unset"},
        ),
        ("syncs", "close-sync", [sync], "close-sync", table),
        ("syncs", "recopy-mirror", [sync], "recopy-mirror", table),
        ("ports", "set-read-flag", [port], "set-read-flag", {"port": port.name}),
        ("ports", "remove-port", [port], "remove-port", {"port": port.name}),
        ("warehouses", "repair-registry", [registry], "repair-registry", tenant),
        ("warehouses", "relocate-tenant", [registry], "relocate-tenant", tenant),
        ("warehouses", "dedicate-storage", [registry], "dedicate-storage", tenant),
    ]:
        address = act(client, name, action, *rows).url
        assert (urlsplit(address).path, dict(parse_qsl(urlsplit(address).query))) == (
            url("propose", kind),
            params,
        )
        assert url("preview", kind) in client.get(address).text
    finding = furnished.finding
    assert (
        act(client, "findings", "propose_remedies", finding).url
        == f"{url('fix')}?finding={finding.id}"
    )


def test_a_settled_decision_is_undone_or_proposed_anew_from_the_list(estate, furnished):
    client, applied = (
        client_of(estate.operator),
        approval.approve(furnished.decision, actor=estate.owner),
    )
    filed = Decision.objects.count()
    assert act(client, "decisions", "undo", applied).url == url("undo", applied)
    anew = act(client, "decisions", "propose_anew", applied).url
    assert dict(parse_qsl(urlsplit(anew).query)) == applied.params
    assert Decision.objects.count() == filed

    undone = approval.approve(
        propose_undo(applied, "Undo it.", actor=estate.operator), actor=estate.owner
    )
    assert client.get(act(client, "decisions", "propose_anew", undone).url).status_code == 200


def test_a_search_finds_what_the_list_shows(estate, furnished):
    sync, decision = SyncLog.objects.first(), furnished.decision
    searches = [
        ("syncs", str(sync.transaction_id)[:8], sync),
        ("decisions", decision.reason, decision),
    ]
    warehouse = TenantWarehouse.objects.first()
    searches.append(("warehouses", str(warehouse.warehouse_id)[:8], warehouse))
    for route, text, row in searches:
        assert (
            row in client_of(estate.viewer).get(url(route), {"q": text}).context["cl"].result_list
        )


def test_a_datasets_page_shows_its_description_as_text(estate):
    dataset = estate.create("described", description=f"Ventas {MARKUP}")
    page = client_of(estate.viewer).get(url("dataset", dataset), follow=True).text
    assert f"Ventas {escape(MARKUP)}" in page


def test_a_bad_selection_is_refused_with_its_cause(estate):
    flags = [ReadFlag.objects.create(port=port, mode="off") for port in ("a", "b")]
    for rows, cause in [
        (flags, "Select exactly one"),
        ([uuid4()], "Select exactly one"),
        (["no-id"], "must be named by its id"),
        ([uuid4() for _ in range(PAGE_SIZE + 1)], "Select at most 50"),
    ]:
        refused = act(client_of(estate.operator), "read-flags", "unset", *rows)
        assert (refused.status_code, cause in refused.text) == (400, True)


def test_a_hidden_column_cannot_be_guessed_through_a_filter_or_a_search(estate, furnished):
    client, digest = client_of(estate.owner), ApiToken.objects.get().digest

    def count(name, **query):
        return client.get(url(name), query).context["cl"].result_count

    for name, column, secret in [
        ("datasets", "rows__data", IN_POSTGRES),
        ("decisions", "quarantined_rows__data", IN_POSTGRES),
        ("tokens", "digest", digest),
        ("principals", "password", furnished.principal.password),
        ("leases", "leased__ciphertext", IN_POSTGRES),
    ]:
        assert client.get(url(name), {f"{column}__icontains": secret}).status_code == 400
        assert count(name, q=secret) == 0
        if "__" not in column:
            assert count(name, **{column: "no such value"}) == count(name) > 0
            assert column not in str(
                client.get(url(name), {"o": column}).context["cl"].queryset.query.order_by
            )
    assert (
        count("grants", privilege="MANAGE") == Grant.objects.filter(privilege="MANAGE").count() == 2
    )


def test_a_transaction_shows_its_syncs_and_a_lease_its_datasets(estate, furnished):
    client = client_of(estate.viewer)
    transaction = says(client.get(url("transaction", furnished.transaction)))
    assert "iceberg_native" in transaction
    assert ">failed</span>" in transaction
    lease = says(client.get(url("lease", furnished.lease)))
    assert url("dataset-section", furnished.dataset, "access") in lease
    assert MARKUP not in transaction + lease
    assert client.get(url("lease", uuid4())).status_code == 404


def test_the_admin_hands_password_changes_to_the_audited_form(estate):
    response = client_of(estate.viewer).post(reverse("admin:password_change"))
    assert response.url == url("password", estate.viewer)


def test_internal_tables_have_no_list_of_their_own(estate):
    assert client_of(estate.owner).get("/governance/").status_code == 404
    assert not {DatasetRow, QuarantinedRow, IdempotentRequest, StagedTable} & site._registry.keys()
