"""A table that the door writes while an engine changes its schema and partition spec.

It speaks only HTTP, so it serves a Carbon in this process or in another. The environment variable
`DIFFERENTIAL_SEED` picks other histories and filters.
"""

import os
import re
from itertools import count
from random import Random

from tests.support.extremes import (
    PROMOTIONS,
    VALUES,
    WIDER_VALUES,
    filters,
    promoted,
    transforms,
)

SEED = os.environ.get("DIFFERENTIAL_SEED", "0")
VALUE_ID = 3


class EvolvingTable:
    """`rows` is what the table should hold: each id's value of the column `column`.

    `send(method, path, body, query)` answers with JSON, and fails the test on any refusal.
    """

    def __init__(self, send, workspace, kind):
        self._send, self._workspace, self.kind = send, workspace, kind
        self.random = Random(f"{SEED} {kind}")
        self.name = "of_" + re.sub(r"\W", "", kind)
        self.version = self.random.choice([1, 2])
        self._is_nested = self.random.random() < 0.3
        self._leaf, self._values, self._ids = "v", list(VALUES[kind]), count()
        self._parts, self._part_ids = [], count(1000)
        self.rows = {}
        config = send("GET", "/iceberg/v1/config", None, {"warehouse": workspace})
        prefix = (config["defaults"] | config["overrides"])["prefix"]
        self._tables = f"/iceberg/v1/{prefix}/namespaces/default/tables"
        properties = {"format-version": str(self.version)}
        definition = {"name": self.name, "schema": self._schema(), "properties": properties}
        send("POST", self._tables, definition, {})
        [created] = send("GET", "/api/v1/objects", None, {"name": self.name})["results"]
        self.id = created["id"]

    @property
    def column(self):
        return f"s.{self._leaf}" if self._is_nested else self._leaf

    def fill(self, without=()):
        """Writes every value under every transform, renames and widens the column, and then
        upserts and deletes, which rewrites manifests of the earlier specs."""
        every = [each for each in transforms(self.kind) if each not in without]
        for transform in self.random.sample(every, len(every)):
            self._partition_by(transform)
            self._write("append", {next(self._ids): v for v in [*self._values, None]})
        self._leaf = "w"
        if wider := PROMOTIONS.get(self.kind):
            self.rows = {key: promoted(value, self.kind) for key, value in self.rows.items()}
            self._values = [promoted(v, self.kind) for v in self._values] + WIDER_VALUES[wider]
            self.kind = wider
        self._set_schema()
        keys = self.random.sample(sorted(self.rows), 4)
        added = {next(self._ids): value for value in self._values[-3:]}
        self._write("upsert", {key: self.random.choice(self._values) for key in keys} | added)
        doomed = self.random.choice([f for f in self.filters() if f.operator == "IN"])
        gone = self.passing(doomed)[::3]
        keys = ", ".join(map(str, [-1, *gone]))
        self._delete(f"({doomed.for_door(self.column)}) AND id IN ({keys})", gone)

    def drop_column(self):
        """Drops the partition field and then its column, and writes in each way that rewrites."""
        self._partition_by(None)
        self._leaf = None
        self._set_schema()
        self.rows = dict.fromkeys(self.rows)
        self._write("upsert", dict.fromkeys(sorted(self.rows)[::4]))
        gone = sorted(self.rows)[1::5]
        self._delete(f"id IN ({', '.join(map(str, gone))})", gone)

    def replace(self):
        self.rows = {}
        self._write("replace", {next(self._ids): None})

    def filters(self):
        return filters(self.kind, self._values, self.random)

    def passing(self, test):
        return sorted(key for key, value in self.rows.items() if test.passes(value))

    def read(self, where=None):
        """Pairs of id and value, from the door."""
        query = {"limit": 1000} | ({"filter": where} if where else {})
        rows = self._send("GET", f"/api/v1/objects/{self.id}/rows", None, query)["rows"]
        holders = ((row["s"] or {}) if self._is_nested else row for row in rows)
        values = (holder.get(self._leaf) for holder in holders)
        return sorted(zip((row["id"] for row in rows), values, strict=True), key=lambda p: p[0])

    def sql(self, statement):
        body = {"workspace": self._workspace, "sql": statement}
        return self._send("POST", "/api/v1/sql", body, {})["rows"]

    def _write(self, mode, values):
        rows = [{"id": key, **self._cells(value)} for key, value in values.items()]
        self._send("POST", f"/api/v1/objects/{self.id}/rows", {"rows": rows}, {"mode": mode})
        self.rows |= values

    def _cells(self, value):
        cells = {} if value is None else {self._leaf: value}
        return {"s": cells or None} if self._is_nested else cells

    def _delete(self, where, keys):
        path = f"/api/v1/objects/{self.id}/rows"
        answer = self._send("POST", path, {"filter": where}, {"mode": "delete"})
        assert answer["rows"] == len(keys), where
        for key in keys:
            del self.rows[key]

    def _schema(self):
        # A required member is null all the same, where its struct is.
        value = {"id": VALUE_ID, "name": self._leaf, "type": self.kind, "required": self._is_nested}
        fields = [value] if self._leaf else []
        note = {"id": 4 if self._is_nested else 2, "name": "note", "type": "int", "required": False}
        if self._is_nested:
            struct = {"type": "struct", "fields": [*fields, note]}
            fields = [{"id": 2, "name": "s", "type": struct, "required": False}]
        else:
            fields.insert(0, note)
        key = {"id": 1, "name": "id", "type": "long", "required": True}
        return {"type": "struct", "fields": [key, *fields], "identifier-field-ids": [1]}

    def _set_schema(self):
        self._commit(
            {"action": "add-schema", "schema": self._schema()},
            {"action": "set-current-schema", "schema-id": -1},
        )

    def _partition_by(self, transform):
        """Format version 1 keeps a dropped partition field, as `void`."""
        before = self._parts
        self._parts = [part | {"transform": "void"} for part in before if self.version == 1]
        if transform:
            number = next(self._part_ids)
            part = {"source-id": VALUE_ID, "field-id": number, "name": f"part_{number}"}
            self._parts.append(part | {"transform": transform})
        if self._parts == before:
            return
        self._commit(
            {"action": "add-spec", "spec": {"fields": self._parts}},
            {"action": "set-default-spec", "spec-id": -1 if self._parts else 0},
        )

    def _commit(self, *updates):
        body = {"requirements": [], "updates": updates}
        self._send("POST", f"{self._tables}/{self.name}", body, {})
