"""Every check, in the order that a census runs them."""

from governance.census.checks import (
    bucket,
    datasets,
    exposure,
    keys,
    mirrors,
    natives,
    stored,
    tables,
    warehouses,
)

CHECKS = {
    check.kind: check
    for check in (
        natives.substrate_divergence,
        natives.unsealed_write,
        exposure.exposed_pair,
        natives.stranded_rows,
        natives.leftover_rows,
        stored.stored_misfit,
        mirrors.stuck_sync,
        mirrors.mirror_mismatch,
        mirrors.missing_identity,  # After the comparison, which spares it a second scan.
        datasets.ungoverned_birth,
        warehouses.prefix_drift,
        warehouses.ungranted_warehouse,
        warehouses.unregistered_warehouse,
        tables.misplaced_table,
        tables.unlinked_table,
        tables.missing_table,
        tables.undeclared_layout,
        tables.undeclared_retention,
        bucket.orphan_object,
        bucket.unreferenced_file,
        bucket.unrecoverable_drop,
        bucket.lifecycle_conflict,
        keys.shared_key,
        keys.dead_key,
        keys.static_key,
    )
}
