"""What `carbon estate check` has to say of a database. It reads, and runs none of its SQL."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

from governance.estate.attach.fit import Fit, fit, privileges
from governance.estate.attach.guess import as_toml, guess
from governance.estate.attach.live import Address, describe, read_only
from governance.estate.attach.mapping import Mapping
from governance.estate.attachment import Mode
from governance.estate.constraints import Objection, objections_to_iceberg
from governance.estate.quoting import identifier

ROLES = {Mode.OBSERVE: "carbon_observer", Mode.GOVERN: "carbon_governor"}
_HEADING = (
    "# Guessed from names, types and sample values. Read it before you attach.\n"
    "# iceberg.names cannot be told from the database: write the application's own templates.\n"
)


@dataclass(frozen=True)
class Report:
    fit: Fit
    mapping: str
    # None: the column was not found.
    objections: list[Objection] | None

    @property
    def attachable(self) -> bool:
        return not self.fit.problems

    @property
    def admits_iceberg(self) -> bool | None:
        return None if self.objections is None else not self.objections

    @property
    def fits(self) -> bool:
        return self.attachable and bool(self.admits_iceberg)

    @property
    def sql(self) -> dict[str, list[str]]:
        return {
            **{mode.value: self._grants(mode) for mode in Mode},
            "admit_iceberg": [each.remedy for each in self.objections or ()],
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "fits": self.fits,
            "attachable": self.attachable,
            "tables": {name: str(match.theirs) for name, match in self.fit.matches.items()},
            "problems": [asdict(each) for each in self.fit.problems],
            "missing": [asdict(each) for each in self.fit.missing],
            "warnings": [asdict(each) for each in self.fit.warnings],
            "admits_iceberg": self.admits_iceberg,
            "objections": [asdict(each) for each in self.objections or ()],
            "mapping": self.mapping,
            "sql": self.sql,
        }

    def _grants(self, mode: Mode) -> list[str]:
        if not self.fit.matches:
            return []
        role, tables = ROLES[mode], defaultdict(list)
        for match in self.fit.matches.values():
            tables[", ".join(privileges(match.ours, mode))].append(match.theirs.sql)
        schemas = sorted({identifier(match.theirs.schema) for match in self.fit.matches.values()})
        grants = [f"GRANT USAGE ON SCHEMA {', '.join(schemas)} TO {role};"]
        grants += [
            f"GRANT {what} ON {', '.join(on)} TO {role};" for what, on in tables.items() if what
        ]
        if mode == Mode.GOVERN:
            grants += [
                f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA {', '.join(schemas)} TO {role};",
                f"CREATE SCHEMA carbon AUTHORIZATION {role};",
            ]
        return grants


def check(address: Address, text: str | None = None) -> Report:
    """With the mapping given, or else with the one that it suggests."""
    mapping = None if text is None else Mapping.parse(text)
    with read_only(address) as session:
        database = describe(session)
        if mapping is None:
            text = _HEADING + as_toml(guess(session, database))
            mapping = Mapping.parse(text)
        result = fit(session, database, mapping, Mode.OBSERVE)
        datasets = result.matches.get("datasets")
        declares = datasets and "storage_backend" in datasets.columns
        objections = objections_to_iceberg(session, mapping) if declares else None
    return Report(result, text or "", objections)
