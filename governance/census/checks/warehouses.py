"""Checks that the registry agrees with the catalog's warehouses."""

from collections.abc import Iterator

from django.conf import settings

from governance.census.check import CheckResult, Subject, Unknown, check
from governance.census.planes import Planes
from governance.models import Severity
from storage.messages import _


@check(
    "prefix-drift",
    Severity.HIGH,
    title=_("Wrong address for a tenant's storage"),
    meaning=_("The registry and the catalog disagree about where a tenant's bytes go."),
    remedy=_("Propose repair-registry. Until then a dedicated tenant has no births."),
)
def prefix_drift(planes: Planes) -> Iterator[CheckResult]:
    for registration in planes.registrations:
        if fault := registration.prefix_drift:
            row, found = registration.row, registration.warehouse
            index = {
                "warehouse": row.warehouse_name,
                "key_prefix": row.key_prefix,
                "dedicated_storage": row.dedicated_storage,
            }
            catalog = {"warehouse": found and found.name, "key_prefix": found and found.key_prefix}
            yield CheckResult(Subject.tenant(row.workspace), fault, index, catalog)


@check(
    "ungranted-warehouse",
    Severity.HIGH,
    title=_("Warehouse that Carbon may not use"),
    meaning=_("A tenant's warehouse exists, but the identity that serves it has no grant there."),
    remedy=_("Propose repair-registry. Until then the catalog answers it with 404."),
)
def ungranted_warehouse(planes: Planes) -> Iterator[CheckResult | Unknown]:
    for registration in planes.registrations:
        subject = Subject.tenant(registration.row.workspace)
        if registration.warehouse and registration.grantees is None:
            yield Unknown(subject, "catalog", _("The catalog does not tell who holds grants."))
        elif fault := registration.missing_grant:
            name = registration.row.warehouse_name
            yield CheckResult(
                subject,
                fault,
                index={"warehouse": name, "granted_to": [settings.CATALOG_IDENTITY]},
                catalog={"warehouse": name, "granted_to": sorted(registration.grantees or ())},
            )


@check(
    "unregistered-warehouse",
    Severity.MEDIUM,
    title=_("Warehouse with no tenant"),
    meaning=_("The catalog has a warehouse that no tenant's registry row names."),
    remedy=_("Propose adopt-table or drop-table for its tables, then retire-warehouse."),
)
def unregistered_warehouse(planes: Planes) -> Iterator[CheckResult]:
    warehouses = planes.warehouses  # First: a tenant's warehouse is made before its registry row.
    governed = planes.governed_warehouses
    for warehouse in warehouses:
        if warehouse.id not in governed:
            summary = _("No registry row names it. It holds the prefix {prefix}.")
            yield CheckResult(
                Subject(str(warehouse.id), warehouse.name),
                summary.format(prefix=warehouse.key_prefix),
                index={"warehouse": None},
                catalog={"warehouse": warehouse.name, "key_prefix": warehouse.key_prefix},
            )
