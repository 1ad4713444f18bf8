"""A rename touches the index alone: the catalog knows a table by an opaque name."""

from uuid import UUID

from django.db import transaction

from governance.access import audit
from governance.access.privileges import require
from governance.datasets.drops import lock_live
from governance.datasets.placement import check_name, claim_name
from governance.models import Principal, Privilege, ProjectFile, Schema
from governance.refusals import CrossWorkspace


@transaction.atomic
def rename_object(dataset_id: UUID, schema: Schema, name: str, *, actor: Principal) -> None:
    check_name(name)
    dataset = lock_live(dataset_id)
    require(actor, Privilege.MANAGE, dataset)
    if schema.catalog.workspace_id != dataset.workspace_id:
        raise CrossWorkspace("An object cannot move to another workspace.", field="schema")
    require(actor, Privilege.CREATE, schema)
    was = f"{dataset.schema}.{dataset}"
    only_case_changes = dataset.schema == schema and dataset.name != name
    claim_name(schema, name, but=dataset.id if only_case_changes else None)
    ProjectFile.objects.filter(pk__in=[dataset.file_id], name=dataset.name).update(name=name)
    dataset.schema, dataset.name = schema, name
    dataset.save(update_fields=["schema", "name"])
    audit.record("renamed", dataset, actor=actor, was=was, now=f"{schema}.{name}")
