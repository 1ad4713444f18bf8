"""Every check, in the order that a census runs them."""

from governance.census.checks import exposure, mirrors, natives, warehouses

CHECKS = {
    check.kind: check
    for check in (
        natives.substrate_divergence,
        exposure.exposed_pair,
        natives.stranded_rows,
        natives.leftover_rows,
        mirrors.stuck_sync,
        mirrors.missing_identity,
        mirrors.mirror_mismatch,
        warehouses.prefix_drift,
        warehouses.ungranted_warehouse,
        warehouses.unregistered_warehouse,
    )
}
