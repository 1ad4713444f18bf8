"""The owner's mapping file: what their database calls the things that Carbon knows."""

import re
import tomllib
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from governance.estate.attach.expected import TABLES
from governance.estate.attachment import current_mode, mapping_text
from governance.models import SEAL
from governance.refusals import Invalid
from storage.errors import BadRequest
from storage.rows.shape import JSON_TYPES
from storage.rows.types import checked_type

MAX_FILE_SIZE = 1024 * 1024
PORT = r"^[A-Za-z0-9][A-Za-z0-9._*-]{0,99}$"
PRINTABLE = r"^[^\x00-\x1f]*$"
PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
IDS = ("id", "project_id", "workspace_id")
PLACEHOLDERS = (
    *("name", "workspace", "catalog", "schema"),
    *(f"{name}{spelling}" for name in IDS for spelling in ("", "_hex", "_snake")),
)

Text = Annotated[str, Field(min_length=1, max_length=500, pattern=PRINTABLE)]
Ports = list[Annotated[str, Field(pattern=PORT)]]
# TOML has no null, so `false` says that the owner has no such thing.
Name = Annotated[Text | None, BeforeValidator(lambda value: None if value is False else value)]
_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Texts = Annotated[list[Text], _ONE_OR_MANY, Field(min_length=1, max_length=100)]


class MappingSection(BaseModel, frozen=True, extra="forbid"):
    pass


class TableMapping(MappingSection, frozen=True):
    name: Name = ""
    schema_name: Text | None = Field(None, alias="schema")
    columns: dict[str, Name] = {}
    # By column, then by Carbon's value. All of theirs are read, and the first is written.
    values: dict[str, dict[str, Texts]] = {}
    # What Carbon inserts into columns that it does not know.
    fill: dict[Text, Text | bool | int] = {}


class Seal(MappingSection, frozen=True):
    path: Texts = ["sink"]
    value: Text | bool = SEAL


class ProvenanceMapping(MappingSection, frozen=True):
    path: Texts = ["provenance"]


class Shapes(MappingSection, frozen=True):
    """How Carbon writes a dataset's columns. It reads every form."""

    form: Literal["carbon", "list", "map"] = "carbon"
    path: Texts = []
    types: dict[Text, Text] = {}


class Iceberg(MappingSection, frozen=True):
    path: Texts = []
    # How Carbon writes a new table at `path`. Every form is read.
    form: Literal["name", "object", "uuid", "location"] = "name"
    # New tables are named by the first.
    names: Texts = []


class Mapping(MappingSection, frozen=True):
    schema_name: Text = Field("public", alias="schema")
    search_path: Texts = []
    default_catalog: Text = "main"
    default_schema: Text = "default"
    # The application's user for the rows that Carbon inserts when a request names none.
    created_by: Text | int | None = None
    ports: Ports = []
    write_ports: Ports = []
    # What a flag's `port` holds when the flag is for every port.
    any_port: Annotated[str, Field(max_length=100, pattern=PRINTABLE)] | None = None
    # What the owner knows to be right, though the catalog or the bucket suggests otherwise.
    confirmed: list[Literal["seal", "iceberg.names", "prefix", "bucket"]] = []
    tables: dict[str, TableMapping] = {}
    seal: Seal = Seal()
    provenance: ProvenanceMapping = ProvenanceMapping()
    shapes: Shapes = Shapes()
    iceberg: Iceberg = Iceberg()

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(text) > MAX_FILE_SIZE:
            raise Invalid("The mapping is over 1 MiB. Is it the right file?")
        try:
            mapping = cls.model_validate(tomllib.loads(text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise Invalid(f"The mapping is not TOML: {error}.") from None
        except ValidationError as error:
            faults = dict(map(_explained, error.errors()))
        else:
            faults = dict(mapping._faults())
        if faults:
            raise Invalid.of({key: [fix] for key, fix in faults.items()})
        return mapping

    @classmethod
    def attached(cls) -> Self:
        """Returns the attached mapping, or, with no attachment, one that changes nothing."""
        return cls.parse(mapping_text() if current_mode() else "")

    def of(self, table: str) -> TableMapping:
        return self.tables.get(table) or TableMapping.model_validate({})

    def place(self, table: str) -> tuple[str, str]:
        """The schema and name of the owner's table."""
        return self.of(table).schema_name or self.schema_name, self.of(table).name or table

    def spellings(self, table: str, column: str, value: str) -> list[str]:
        return self.of(table).values.get(column, {}).get(value, [value])

    def _faults(self) -> Iterator[tuple[str, str]]:
        yield from _unknown("tables", self.tables, TABLES)
        for name in self.tables.keys() & TABLES.keys():
            yield from self._table_faults(name)
        for theirs, ours in self.shapes.types.items():
            try:
                if ours not in JSON_TYPES:
                    checked_type(ours, theirs)
            except BadRequest:
                yield f"shapes.types.{theirs}", "Name an Iceberg type, such as string or long."
        for template in self.iceberg.names:
            yield from _unknown("iceberg.names", PLACEHOLDER.findall(template), PLACEHOLDERS)
            if not _is_well_formed(template):
                yield "iceberg.names", f'Write {template!r} like "namespace.t_{{id_hex}}".'

    def _table_faults(self, name: str) -> Iterator[tuple[str, str]]:
        table, given, key = TABLES[name], self.tables[name], f"tables.{name}"
        yield from _unknown(f"{key}.columns", given.columns, table.names)
        valued = {column.name: column.values for column in table.columns if column.values}
        yield from _unknown(f"{key}.values", given.values, valued)
        for column in given.values.keys() & valued.keys():
            yield from _unknown(f"{key}.values.{column}", given.values[column], valued[column])
            if table[column].extra:  # Never read, so one of theirs may stand for several.
                continue
            theirs = [one for ours in valued[column] for one in self.spellings(name, column, ours)]
            for twice in {each for each in theirs if theirs.count(each) > 1}:
                yield f"{key}.values.{column}", f"{twice!r} stands for two values. Give it one."


def is_template(text: str) -> bool:
    """Whether a mapping could hold it, and it tells one dataset from another."""
    used = set(PLACEHOLDER.findall(text))
    is_text = len(text) <= 500 and re.fullmatch(PRINTABLE, text)
    is_own = used & {"name", "id", "id_hex", "id_snake"}
    return bool(is_text and is_own and used <= {*PLACEHOLDERS} and _is_well_formed(text))


def _is_well_formed(template: str) -> bool:
    levels = template.split(".")
    return len(levels) > 1 and all(levels) and not {*"{}"} & {*PLACEHOLDER.sub("", template)}


def _unknown(key: str, given: Collection[str], known: Collection[str]) -> Iterator[tuple[str, str]]:
    for name in given:
        if name not in known:
            yield f"{key}.{name}", f"Carbon has no such name. {instead(name, known)}"


def instead(name: str, known: Collection[str]) -> str:
    if close := get_close_matches(name, known, 1):
        return f"Did you mean {close[0]}?"
    return f"Use one of: {', '.join(list(known)[:30])}." if known else "Remove it."


def _explained(fault: Any) -> tuple[str, str]:
    key, path = ".".join(map(str, fault["loc"])), fault["loc"]
    if fault["type"] != "extra_forbidden":
        return key, f"{fault['msg']}."
    section: Any = Mapping
    if len(path) > 1:
        section = TableMapping if path[0] == "tables" else Mapping.model_fields[path[0]].annotation
    keys = [field.alias or name for name, field in section.model_fields.items()]
    return key, f"There is no such key. {instead(path[-1], keys)}"
