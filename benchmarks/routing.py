"""The route of a native by column, against its route by flags, and against one bare query."""

from uuid import uuid4

from benchmarks.harness import figure, installation, medians, ratio

ROUNDS = 2000
HISTORY = 1000


def main() -> None:
    from django.db import connection

    from governance.datasets.commits import seal
    from governance.door.routing_facts import route_for
    from governance.gate.births import NewObject, create_object
    from governance.models import Port, Principal, ReadFlag
    from storage.rows.shape import Shape

    shape = Shape.parse([{"name": "id", "type": "long"}], [])
    app = Principal.objects.get(name="bench-app")
    native = create_object(NewObject(workspace="bench", name="native", shape=shape), actor=app)
    for _ in range(HISTORY):
        seal(native, "append", actor_name=app.name, transaction_id=uuid4())
    Port.objects.bulk_create([Port(name="flags"), Port(name="column", column_share=100)])
    ReadFlag.objects.create(mode="iceberg")
    cursor = connection.cursor()
    cursor.execute("ANALYZE")
    assert {route_for(native, port).substrate for port in ("flags", "column")} == {"iceberg"}

    took = medians(
        {
            "by flags": lambda: route_for(native, "flags"),
            "by column": lambda: route_for(native, "column"),
            "one bare query": lambda: cursor.execute("SELECT 1"),
        },
        ROUNDS,
    )
    for name, seconds in took.items():
        figure(f"Route {name}" if name.startswith("by") else name.capitalize(), seconds * 1e6, "µs")
    ratio("The column's speed against flags", took["by flags"] / took["by column"])


if __name__ == "__main__":
    with installation("P3"):
        main()
