"""Finds offences made through a query builder or an ORM."""

import re
from collections.abc import Callable, Iterator

from ast_grep_py import SgNode

from governance.ratchet.config import Config, Tables
from governance.ratchet.places import Match, Ratchet
from governance.ratchet.syntax import CALLS, LISTS, ChainLink, Tree, bare, operands, start


def _names(text: str) -> re.Pattern[str]:
    return re.compile("|".join(text.split()))


_INSERT = _names(
    r"(\w+_)?insert upsert (insert|merge|replace)Into (batch|bulk)Insert bulk_insert(_mappings)? "
    r"to_sql copy_(records_)?to_table"
)
_CREATE = _names(
    r"a?(get_or_|update_or_|bulk_)?create createMany(AndReturn)? bulkCreate findOrCreate "
    r"connectOrCreate upsert"
)
_SAVE = _names(r"a?save")
_ADD = _names(r"add add_all merge bulk_save_objects save persist")
_QUERY = _names(
    r"find(Many|First|Unique|All|One|By)\w* count aggregate groupBy update\w* delete\w* destroy all"
)
_TAKES_TABLE = _names(
    r"from_? table into \w*[jJ]oin (select|delete)From select_from updateTable select query update "
    r"delete get getRepository read_sql_table knex db trx tx"
)
_MANAGER = _names(r"\w*objects _(default|base)_manager query __table__")
_DATABASE = _names(r"(?i:\w*(prisma|session|db|database|repo|repository|manager)) tr?x s sess em")
_REMOTE = _names(r"(?i:\w*(client|api|sdk|carbon))")
_NESTED = re.compile(r"(?:reate|reateMany|upsert)\s*[:,}]")
_NO_TABLE = {"schema", "withSchema", "with"}
_NOT_DATABASES = {"Array", "Buffer", "Object", "storage", "path", "console"}

_BIRTHS = re.compile(
    "|".join(["into", *(each.pattern for each in (_INSERT, _CREATE, _SAVE, _ADD))])
)
_TOUCHES = re.compile("|".join(each.pattern for each in (_BIRTHS, _QUERY, _TAKES_TABLE)))


def scan_calls(tree: Tree, config: Config, wanted: set[Ratchet]) -> Iterator[Match]:
    births, rows = _Uses(tree, config.births), _Uses(tree, config.rows)
    for call in tree.find(*CALLS):
        # Following a chain is the slow part, so its last two names decide whether to.
        holder, method = _last_names(call)
        creates = Ratchet.BIRTHS in wanted and _BIRTHS.fullmatch(method)
        may_touch = Ratchet.ROWS in wanted
        touches = may_touch and (_TOUCHES.fullmatch(method) or _MANAGER.fullmatch(holder))
        steps = tree.chain(call) if creates or touches else []
        if creates and births.creates(steps):
            yield Match(Ratchet.BIRTHS, start(steps[-1].node), start(call))
        if touches and rows.touches(steps):
            yield Match(Ratchet.ROWS, start(steps[-1].node), start(call))
    if Ratchet.BIRTHS in wanted and not tree.is_python and _NESTED.search(tree.source):
        yield from (Match(Ratchet.BIRTHS, start(key), start(top)) for key, top in births.nested())


def _last_names(call: SgNode) -> tuple[str, str]:
    """Returns `objects` and `filter`, for `Row.objects.filter()`."""
    callee = call.field("function")
    if callee and (method := callee.field("property")):  # Most calls in JavaScript.
        return "", method.text()
    parts = operands(callee := bare(callee)) if callee else []
    if not parts:
        return "", callee.text() if callee else ""
    holder = parts[0].field("attribute")
    return holder.text() if holder else "", parts[-1].text().strip("'\"")


class _Uses:
    """How one file uses one table."""

    def __init__(self, tree: Tree, tables: Tables) -> None:
        self.tree, self.tables = tree, tables

    def creates(self, steps: list[ChainLink]) -> bool:
        *before, last = steps
        return self._inserts(before, last) or self._makes(before, last) or self._saves(before, last)

    def touches(self, steps: list[ChainLink]) -> bool:
        *before, last = steps
        if before and before[-1].name in _NOT_DATABASES:
            return False
        takes_table = _TAKES_TABLE.fullmatch(last.name) or _INSERT.fullmatch(last.name)
        return (
            bool(takes_table and self._given_table(before, last))
            or (last.name == "select" and self._embeds(last))
            or self._saves(before, last)
            or self._queries(before, last)
        )

    def nested(self) -> Iterator[tuple[SgNode, SgNode]]:
        """Yields each key of Prisma's `data: {datasets: {create: …}}`, with its call."""
        for pair in self.tree.find("pair"):
            key, value = pair.field("key"), pair.field("value")
            if key and value and self.tables.is_delegate(key.text()):
                above = pair.ancestors()
                call = next((each for each in above if each.kind() in CALLS), None)
                in_data = any(_key(each) in ("data", "create", "update") for each in above)
                if call and in_data and any(map(_CREATE.fullmatch, map(_key, operands(value)))):
                    yield key, call

    def _inserts(self, before: list[ChainLink], last: ChainLink) -> bool:
        """Matches an insert by Supabase, Knex, Kysely, Drizzle or SQLAlchemy's core."""
        if last.name == "into":
            inserting = any(_INSERT.fullmatch(step.name) for step in before)
            return inserting and self._given_table([], last)
        if not _INSERT.fullmatch(last.name):
            return False
        if any(self._given_table([], step) for step in before if step.name not in _NO_TABLE):
            return True
        # A list called `datasets` has an `insert` too, with two arguments.
        on_table = self._owned(before, self.tables.is_model) and len(last.arguments or ()) < 2
        return on_table or self._given_table(before, last)

    def _makes(self, before: list[ChainLink], last: ChainLink) -> bool:
        """Matches a creation by Django, Sequelize or Prisma."""
        if not _CREATE.fullmatch(last.name):
            return False
        return self._owned(before, self.tables.is_class) or self._delegate(before, last)

    def _saves(self, before: list[ChainLink], last: ChainLink) -> bool:
        """Matches a new instance that saves itself, or is handed to a session."""
        if _SAVE.fullmatch(last.name) and before:
            forced = any(each.text() == "force_insert=True" for each in last.arguments or ())
            if self._constructs(before) or (forced and self.tables.is_delegate(before[-1].name)):
                return True
        if not (_ADD.fullmatch(last.name) and last.arguments):
            return False
        given = self.tree.value_of(last.arguments[0])
        listed = given.kind() in (*LISTS, "list_comprehension", "generator_expression")
        instances = operands(given) if listed else [given]
        return any(_DATABASE.fullmatch(step.name) for step in before) and any(
            self._constructs(self.tree.chain(instance)) for instance in instances
        )

    def _constructs(self, steps: list[ChainLink]) -> bool:
        called = bool(steps) and steps[-1].arguments is not None
        return called and self.tables.is_class(steps[-1].name)

    def _queries(self, before: list[ChainLink], last: ChainLink) -> bool:
        if not before or before[-1].arguments is not None:
            return False  # A chain is counted at its first call.
        holder = before[-1].name
        core = self.tree.is_python and last.name in ("select", "insert", "update", "delete")
        if core and not last.arguments and self.tables.is_model(holder):
            return True
        is_query = _CREATE.fullmatch(last.name) or _QUERY.fullmatch(last.name)
        if is_query or _MANAGER.fullmatch(holder):
            return self._owned(before, self.tables.is_class) or self._delegate(before, last)
        return False

    def _owned(self, before: list[ChainLink], is_ours: Callable[[str], bool]) -> bool:
        """Whether our model heads `Dataset.objects.using(…)`, with no relation after it."""
        for step in reversed(before):
            if step.name == "get_model" and step.arguments:
                named = self.tree.literal(step.arguments[-1]) or ""
                return is_ours(named.rpartition(".")[2])
            if step.arguments is None and not _MANAGER.fullmatch(step.name):
                return is_ours(step.name)
        return False

    def _delegate(self, before: list[ChainLink], last: ChainLink) -> bool:
        """Matches `prisma.dataset` or `project.datasets`, but not an API's `client.datasets`."""
        if len(before) < 2 or before[-1].arguments is not None:
            return False
        *holders, delegate = (step.name for step in before)
        if not self.tables.is_delegate(delegate):
            return False
        if self.tree.is_python:
            plural = delegate.endswith(("s", "_set"))
            return plural and not any(map(_REMOTE.fullmatch, holders))
        given = map(self.tree.value_of, last.arguments or ())
        keys = {_key(pair) for argument in given for pair in operands(argument)}
        on_database = any(map(_DATABASE.fullmatch, holders)) or "PrismaClient" in holders
        return on_database or bool(keys & {"data", "create", "where"})

    def _given_table(self, before: list[ChainLink], step: ChainLink) -> bool:
        if not step.arguments:
            return False
        first = step.arguments[0]
        if (name := self.tree.literal(first)) is not None:
            # These take a model, so a string is a key or a column.
            return step.name not in ("get", "delete", "select") and self.tables.named(name)
        # In `from('audit').insert(datasets)` the table is the other one.
        chosen = (each.arguments[0] for each in before if each.arguments)
        if _INSERT.fullmatch(step.name) and any(map(self.tree.literal, chosen)):
            return False
        steps = self.tree.chain(first)
        given = steps[-1]
        if given.arguments:  # `Table("datasets", …)` or `pgTable("datasets", …)`.
            defined = self.tree.literal(given.arguments[0]) or ""
            return given.name.lower().endswith("table") and self.tables.named(defined)
        return self._owned(steps, self.tables.is_model)

    def _embeds(self, select: ChainLink) -> bool:
        """Matches Supabase's `select('*, dataset_rows(*)')`."""
        columns = self.tree.literal(select.arguments[0]) if select.arguments else None
        return any(map(self.tables.named, re.findall(r"(\w+)(?:!\w+)*\s*\(", columns or "")))


def _key(pair: SgNode) -> str:
    if pair.kind() == "shorthand_property_identifier":
        return pair.text()
    key = pair.field("key") if pair.kind() == "pair" else None
    return key.text().strip("'\"") if key else ""
