"""Makes an erasure's filter find a value in a column that holds its saved hash."""

from sqlglot import Dialect, exp

from governance.datasets.hashed_values import saved_columns
from governance.models import Dataset, HashKey
from storage.errors import BadRequest
from storage.messages import _
from storage.rows import masks
from storage.rows.codec import from_records, to_records
from storage.rows.filters import parse_filter, read_literal
from storage.rows.shape import Shape


def with_saved_hashes(where: str, dataset: Dataset, shape: Shape) -> str:
    """Adds its hash to each value that is compared with such a column."""
    saved = {name: each for (__, name), each in saved_columns([dataset]).items()}
    hashable = [each.name for each in shape.columns if masks.fits(masks.HASH, each)]
    if not (names := saved.keys() & hashable):
        return where
    parse_filter(where, shape)
    key = bytes(HashKey.objects.get(workspace=dataset.workspace_id).secret)

    def widened(test: exp.Expr) -> exp.Expr:
        if not isinstance(column := test.this, exp.Column) or column.name not in names:
            return test
        if isinstance(test, exp.EQ | exp.NEQ | exp.In):
            given = test.expressions or [test.expression]
            hashes = _hashes(given, shape.select([column.name]), key)
            among = exp.In(this=column, expressions=[*given, *hashes])
            is_negated = isinstance(test, exp.NEQ) or test.args.get("negate")
            return exp.Paren(this=exp.Not(this=among)) if is_negated else among
        if saved[column.name].is_intact and not isinstance(test, exp.Is):
            why = _("Column {name!r} holds saved hashes, so test it only by =, != or IN.")
            raise BadRequest(why.format(name=column.name))
        return test

    tree = Dialect().parse_into(exp.Condition, where)[0]
    assert tree
    return tree.transform(widened).sql()


def _hashes(literals: list[exp.Expr], column: Shape, key: bytes) -> list[exp.Expr]:
    [name] = column.names
    [values] = from_records([{name: read_literal(each)} for each in literals], column).to_batches()
    hashed = masks.Masks({name: masks.HASH}, key).apply(values, values.schema)
    return [exp.convert(row[name]) for row in to_records(hashed)]
