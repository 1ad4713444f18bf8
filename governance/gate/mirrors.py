"""Gives a dataset that lives in PostgreSQL the Iceberg table that will follow it."""

from governance.access import audit
from governance.datasets.warehouses import warehouse_for_birth
from governance.gate.layout import Layout, Retention
from governance.gate.new_tables import new_table
from governance.models import Binding, Dataset, Principal
from storage.rows.shape import Shape
from storage.tables.table import table_definition


def give_table(dataset: Dataset) -> None:
    properties = Layout().properties | Retention().properties
    definition = table_definition(Shape.from_json(dataset.shape), properties)
    warehouse = warehouse_for_birth(dataset.project.workspace)
    with new_table(dataset, warehouse, definition) as table:
        Binding.to(table, dataset).save(force_insert=True)
        audit.record("mirrored", dataset, actor=Principal.system(), location=table.location)
