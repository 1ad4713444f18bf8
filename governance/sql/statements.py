"""Reads a user's statement: which kind it is, and which tables it names.

The parser only chooses what is registered, and words the common refusals. What a query can reach
is for the engine to enforce.
"""

from dataclasses import dataclass

from sqlglot import TokenType, exp
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.tokenizer_core import Token

from governance.datasets.view_sql import DUCKDB, find_cte, parse_duckdb
from governance.models import Dataset, Substrate, Tier
from governance.refusals import Invalid
from storage.messages import _

MAX_LENGTH = 100_000

Name = tuple[str, ...]

QUERIES = (exp.Query, exp.Values, exp.Describe, exp.Summarize, exp.Pivot)
TABLE_FUNCTIONS = {"generate_series", "json_each", "json_tree", "range", "unnest"}
OPTIONS: dict[str, list[str]] = {
    "tier": Tier.values,
    "storage_backend": [Substrate.ICEBERG, Substrate.POSTGRES],
}
CREATE_FORM = _(
    "Write CREATE [OR REPLACE] TABLE name [WITH (tier = '…', storage_backend = '…')] AS query, or "
    "the same with VIEW. Columns are named in the query."
)


@dataclass(frozen=True)
class CreateTarget:
    kind: Dataset.Kind
    name: Name
    options: dict[str, str]
    replaces: bool


@dataclass(frozen=True)
class Statement:
    query: str
    tree: exp.Expr
    creates: CreateTarget | None = None


def parse(sql: str) -> Statement:
    tree, tokens = _one_statement(sql)
    text = sql[tokens[0].start : tokens[-1].end + 1]
    if isinstance(tree, exp.Create) and tree.kind in ("TABLE", "VIEW"):
        target = _target(tree)
        body = next((t.end + 1 for t in tokens if t.token_type == TokenType.ALIAS), len(sql))
        query = parse_query(sql[body:])
        return Statement(query.query, query.tree, target)
    if not isinstance(tree, QUERIES) or tree.find(exp.DML, exp.DDL, exp.Into):
        why = _("The gateway runs a query, CREATE TABLE AS or CREATE VIEW, and no other SQL.")
        raise invalid_sql(why)
    # Offsets in the tree must be offsets in the text.
    return parse(text) if tokens[0].start else Statement(text, tree)


def parse_query(sql: str) -> Statement:
    if (statement := parse(sql)).creates:
        raise invalid_sql(_("A query is needed here, and CREATE is not one."))
    return statement


def tables_in(tree: exp.Expr) -> list[exp.Table]:
    """Lists each mention of a table or view, and refuses files and the engine's settings."""
    for function in tree.find_all(exp.Anonymous):
        if function.name.lower() == "current_setting":
            raise invalid_sql(_("SQL cannot read the engine's settings."))
    named = []
    for table in tree.find_all(exp.Table):
        if isinstance(table.this, exp.Identifier | exp.Dot):
            # By the gate's rule, so that a view reads what its provenance says.
            named += [] if find_cte(table) else [table]
        elif _called(table) not in TABLE_FUNCTIONS:
            why = _(
                "SQL reads the workspace's tables and views, not {source:.80}. Upload a file "
                "to query it."
            )
            raise invalid_sql(why.format(source=table.this.sql(DUCKDB)))
    return named


def name_of(table: exp.Table | exp.Column) -> Name:
    return tuple(part.name for part in table.parts)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _called(table: exp.Table) -> str:
    return table.this.name.lower() if isinstance(table.this, exp.Anonymous) else ""


def _one_statement(sql: str) -> tuple[exp.Expr, list[Token]]:
    if len(sql) > MAX_LENGTH:
        why = _("A statement has at most {limit:,} characters, with its views expanded.")
        raise invalid_sql(why.format(limit=MAX_LENGTH))
    if "\0" in sql:
        raise invalid_sql(_("The SQL holds a NUL character."))
    try:
        tokens = DUCKDB.tokenize(sql)
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            tokens.pop()
        if not tokens or any(token.token_type == TokenType.SEMICOLON for token in tokens):
            raise invalid_sql(_("Send exactly one statement."))
        if tokens[0].token_type in DUCKDB.tokenizer_class.COMMANDS:
            return exp.Command(), tokens  # The parser would write it to the log.
        return next(iter(parse_duckdb(tokens, sql)), exp.Command()), tokens
    except ParseError as error:
        at = error.errors[0] if error.errors else {}
        near = {"line": at.get("line"), "column": at.get("col"), "text": at.get("highlight")}
        why = _("The SQL does not parse at line {line}, column {column}, near {text!r:.80}.")
        raise invalid_sql(why.format(**near)) from None
    except (SqlglotError, RecursionError):
        raise invalid_sql(_("The SQL does not parse. Check its quotes and nesting.")) from None


def _target(create: exp.Create) -> CreateTarget:
    given = {key for key, value in create.args.items() if value}
    is_plain = given - {"properties", "replace"} == {"this", "kind", "expression"}
    if not (is_plain and isinstance(create.this, exp.Table) and len(create.this.parts) <= 3):
        raise invalid_sql(CREATE_FORM)
    options = {}
    for each in (create.args.get("properties") or exp.Properties()).expressions:
        if type(each) is not exp.Property or (key := each.name.lower()) not in OPTIONS:
            raise invalid_sql(CREATE_FORM)
        options[key] = each.text("value")
        if options[key] not in OPTIONS[key]:
            why = _("The {key} is one of: {names}.")
            raise invalid_sql(why.format(key=key, names=", ".join(OPTIONS[key])))
    kind = Dataset.Kind(str(create.kind).lower())
    return CreateTarget(kind, name_of(create.this), options, "replace" in given)


def invalid_sql(detail: str) -> Invalid:
    return Invalid(detail, field="sql")
