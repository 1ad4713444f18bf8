"""The triggers that keep access events append-only, except for those past their retention."""

from datetime import timedelta

from governance.estate.raw_sql import literal

CUTOFF = "carbon.events_kept_since"
# The database holds to this whatever cutoff is declared.
KEPT_AT_LEAST = timedelta(days=30)


def triggers(table: str, refuse: str) -> list[str]:
    """Returns the SQL for the table's triggers. `refuse` is a trigger function that raises."""
    cutoff = f"nullif(current_setting({literal(CUTOFF)}, true), '')::timestamptz"
    floor = f"now() - interval '{KEPT_AT_LEAST.days} days'"
    guards = {
        "append_only": ("UPDATE OR TRUNCATE", "STATEMENT"),
        "deleted_by_retention": ("DELETE", f"STATEMENT WHEN ({cutoff} IS NULL)"),
        "kept_until_expired": ("DELETE", f"ROW WHEN (OLD.at >= least({cutoff}, {floor}))"),
    }
    return [
        f"CREATE OR REPLACE TRIGGER {name} BEFORE {events} ON {table}"
        f" FOR EACH {level} EXECUTE FUNCTION {refuse}()"
        for name, (events, level) in guards.items()
    ]
