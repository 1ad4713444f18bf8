from django.forms.models import model_to_dict
from django.urls import reverse

from governance.admin.site import site
from governance.models import ReadFlag, WriteFlag
from tests.admin.factories import IN_POSTGRES, client_of, url


def test_no_admin_form_or_action_changes_a_record(estate, furnished):
    ReadFlag.objects.create(mode="off")
    WriteFlag.objects.create(mode="off")
    client = client_of(estate.owner)
    changes = {"storage_backend": "postgres", "phase": "P5", "mode": "iceberg", "column_share": 100}
    changes |= {"key_prefix": "elsewhere/", "role": "owner", "post": "yes"}

    def rows():
        return {model: list(model.objects.order_by("pk").values()) for model in site._registry}

    before = rows()
    for model in site._registry:
        name = f"admin:governance_{model._meta.model_name}"
        assert client.post(reverse(f"{name}_add"), changes).status_code == 403
        if row := model.objects.first():
            form = {k: v for k, v in model_to_dict(row).items() if isinstance(v, str)} | changes
            for route in ("change", "delete"):
                address = reverse(f"{name}_{route}", args=[row.pk])
                assert client.post(address, form).status_code == 403
            action = {"action": "delete_selected", "_selected_action": row.pk, "_save": "1"}
            client.post(reverse(f"{name}_changelist"), form | action)
    assert rows() == before


def test_a_hidden_column_cannot_be_guessed_through_a_filter(estate, furnished):
    client = client_of(estate.owner)
    for model, lookup in [
        ("datasetrow", "data__icontains"),
        ("quarantinedrow", "data__tail"),
        ("apitoken", "digest__startswith"),
        ("principal", "password__startswith"),
    ]:
        address = reverse(f"admin:governance_{model}_changelist")
        assert client.get(address, {lookup: IN_POSTGRES}).status_code == 400
    managers = client.get(reverse("admin:governance_grant_changelist"), {"privilege": "MANAGE"})
    assert managers.context["cl"].result_list.count() == 2


def test_the_admin_hands_password_changes_to_the_audited_form(estate):
    response = client_of(estate.viewer).post(reverse("admin:password_change"))
    assert response.url == url("password", estate.viewer)
