"""Random queries whose answers are determined, over small tables of awkward values."""

import random
import re

# For each column: its Iceberg type, and the values that it may hold besides null.
WORDS = ["", "a", "A", "ab", "a\\b", "a%", "a_c", " a\u00a0", "hello", "Ñandú", "it's", "Z", "01"]
COLUMNS = {
    "i": ("int", [-7, -1, 0, 1, 2, 3, 10]),
    "l": ("long", [-5, 0, 1, 3, 16777217, 3000000000]),
    "f": ("float", [-2.5, 0.1, 0.5, 1.5, 2.5, 3.0, 16777216.0]),
    "d": ("double", [-2.5, -0.5, 0.0, 0.1, 0.49999999999999994, 1.005, 2.5, 3.5, 1234.5678]),
    "m": ("decimal(9,2)", ["-2.50", "-0.05", "0.00", "0.10", "1.00", "2.50", "1234.55"]),
    "w": ("decimal(20,6)", ["-1.500000", "0.100000", "0.000001", "2.500000", "98765.432100"]),
    "s": ("string", WORDS),
    "b": ("boolean", [True, False]),
    "day": ("date", ["1969-12-31", "2021-01-03", "2024-01-31", "2024-02-29", "1500-03-01"]),
    "ts": ("timestamp", ["1969-12-31T23:59:59.5", "2024-01-31T00:00:00", "2024-02-29T17:30:59.9"]),
    "tz": ("timestamptz", ["2024-01-31T00:00:00+00:00", "2024-12-31T23:30:00-02:00"]),
    "uid": ("uuid", [f"{n}79c3e09-677c-4bbd-a479-3f349cb785e7" for n in "07f"]),
    # A parser may take these for keywords, and DuckDB tells the last two apart.
    "current_user": ("string", ["kim", "a"]),
    "unit": ("string", ["year", "month"]),
    "month": ("string", ["day", "year"]),
    "É": ("int", [1, 2]),
    "é": ("int", [1, 2, 3]),
}
TABLES = {
    "t": [name for name in COLUMNS if name != "é"],
    "u": ["s", "i", "m", "day", "é"],
}
# `v` is an engine's view, with its own names for the columns. `pos` is Carbon's.
ENGINE_VIEW = ("SELECT * FROM u", ["id", "text", "m", "i", "day", "n"])
CARBON_VIEW = "WITH u AS (SELECT id, i, s FROM u WHERE i > 0) SELECT * FROM u"

# Each {name} is filled from the list of that name. Those after None are only for DuckDB to run:
# another engine may refuse them, but may not answer otherwise.
GRAMMAR = {
    "int": ["i", "t.i", "l", "id", '"É"', "0", "2", "-3", "7"],
    "exact": ["{int}", "m", "w", "0.1", "2.5", "-0.05", "1234.55"],
    "number": ["{exact}", "{exact}", "f", "f", "d", "d", "1e-1"],
    "text": ["s", "s", "T.S", "current_user", "'a'", "'hello'", "'a\\b'", "'Ñ'", "'it''s'"],
    "date": ["day", "day", "DATE '2024-01-31'"],
    "moment": ["{date}", "ts", "tz", "TIMESTAMP '2024-02-29 17:30:00'"],
    "bool": ["b", "{number} {compare} {number}", "{text} {compare} {text}"],
    "any": ["{Int}", "{Exact}", "{Number}", "{Number}", "{Text}", "{Moment}", "({Bool})", "uid"],
    "Int": [
        *("{Int} {plus} {int}", "{int} + {int} * {int}", "{int} - {int} % 3 * 2", "-({Int})"),
        *("({Number})::BIGINT", "length({Text})", "abs({Int})", "({Bool})::INT", "{Date} - {Date}"),
        *("extract({part} FROM {Moment})", "year({Moment})", "date_part('{part}', {Moment})"),
        *(None, "{Int} // 2", "({Int}) % {int}", "TRY_CAST({Text} AS INT)", "round({Int}, -1)"),
    ],
    "Exact": [
        *("{Exact} {plus} {exact}", "({Exact}) * {exact}", "round({Exact}, {small})", "{Int}"),
        *("({Exact})::DECIMAL(18, 1)", "ceil({Exact} + 0.5)", "({Exact}) % 0.7", "abs({Exact})"),
        "coalesce({Exact}, {Exact})",
    ],
    "Number": [
        *("{Number} {plus} {number}", "({Number}) * {number}", "({Number}) / {divisor}", "{Exact}"),
        *("round({Number})", "round({Number}, {small})", "floor({Number})", "ceil({Number})"),
        *(
            "({Number})::DOUBLE",
            "({Number})::FLOAT",
            "sqrt(abs({Number}))",
            "nullif({Number}, {number})",
        ),
        *(
            "greatest({Number}, {Number})",
            "least({number}, {number}, NULL)",
            "if({Bool}, {Number}, 0)",
        ),
        *(
            "CASE WHEN {Bool} THEN {Number} ELSE {Number} END",
            "CASE {number} WHEN {number} THEN 1 END",
        ),
        *(
            None,
            "{number} / {number}",
            "({Number}) % 2",
            "ln({number})",
            "({Number})::DECIMAL(18, 2)",
        ),
    ],
    "Text": [
        *("lower({Text})", "upper({Text})", "trim({Text})", "ltrim({Text}, 'ah')", "({Int})::TEXT"),
        *("substring({Text}, 2, {small})", "substring({Text} FROM 3)", "left({Text}, {small})"),
        *(
            "right({Text}, {small})",
            "greatest({Text}, {Text})",
            "coalesce({Text}, 'x')",
            "uid::TEXT",
        ),
        *("trim(TRAILING 'o' FROM {Text})", "({Bool})::VARCHAR(2)"),
        *(None, "substring({Text}, {int}, {int})", "left({Text}, -1)", "({Number})::TEXT"),
        *("upper('ßµ')", "lower('ΟΔΟΣ İ')", "({Moment})::TEXT", "{Text} || {Text}", "s.upper()"),
    ],
    "Date": ["({Moment})::DATE", "{date} {plus} i", "coalesce({Date}, '2020-01-01')"],
    "Moment": [
        *("{Moment} {plus} INTERVAL {small} {span}", "date_trunc('{span}', {Moment})", "{Date}"),
        *("({Moment})::TIMESTAMP", "least({Moment}, {Moment})", "{moment} + INTERVAL '1 month'"),
        *(None, "date_trunc(unit, {Moment})", "date_trunc(month, {Moment})"),
    ],
    "Bool": [
        *("{Number} {compare} {Number}", "{Text} {compare} {Text}", "{Moment} {compare} {Moment}"),
        *(
            "{Bool} AND {Bool}",
            "{Bool} OR {Bool}",
            "NOT {Bool}",
            "({Bool}) IS NOT TRUE",
            "{filter}",
        ),
        *("{Text} {not} LIKE {pattern}", "{Text} ILIKE {pattern}", "{any} IS {not} NULL"),
        *(
            "{Number} {not} IN ({number}, {number}, NULL)",
            "{Number} {not} BETWEEN {number} AND {number}",
        ),
        *(
            "{Number} IS {not} DISTINCT FROM {number}",
            "uid > '779C3E09-677c-4bbd-a479-3f349cb785e7'",
        ),
        *("tz < '2025-01-01 01:00:00+02'", "{number} {not} IN (SELECT m FROM u WHERE i > 0)"),
        *("{not} EXISTS (SELECT 1 FROM u WHERE u.i = t.i AND l > 0)", "i < (SELECT max(i) FROM u)"),
        *(None, "{number} = {number} IS NULL", "b IS NULL = b", "b = {text} LIKE 'a%'"),
        *("i > ALL (SELECT i FROM u WHERE i < 2)", "{number} = '2.5'", "i IN (1, 2) IS NOT TRUE"),
    ],
    # These can be pushed down.
    "filter": [
        *("{column} {compare} {constant}", "{column} {not} IN ({constant}, {constant})"),
        *("{column} {not} BETWEEN {constant} AND {constant}", "t.s {compare} {word}"),
        *(
            "t.day {compare} '2024-01-31'",
            "t.day {compare} DATE '2021-01-03'",
            "{filter} AND {filter}",
        ),
    ],
    "column": ["t.id", "t.i", "l", "t.m", "w", "f", '"É"'],
    "constant": ["0", "1", "2", "3", "-1", "0.1", "2.5", "2.505", "3000000000"],
    "word": ["'a'", "'a\\b'", "'Z'", "'it''s'", "''", "'Ñandú'"],
    "pattern": ["'a%'", "'a\\b%'", "'a\\%'", "'_'", "'%\\'", "'ñ%'", "'a_c'", "s"],
    "compare": ["=", "<>", "<", "<=", ">", ">="],
    "plus": ["+", "-"],
    "not": ["", "NOT"],
    "small": ["0", "1", "2"],
    "divisor": ["2", "3", "-0.7", "4::FLOAT", "nullif(i, 0)"],
    "part": ["year", "quarter", "month", "week", "day", "dow", "doy", "hour", "minute", "second"],
    "span": ["year", "quarter", "month", "week", "day", "hour", "minute", "second"],
    "sort": ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"],
    "side": ["", "LEFT", "RIGHT", "FULL"],
    "all": ["", "ALL"],
    "set": ["UNION", "EXCEPT", "INTERSECT"],
    "key": ["i", "s", "b", "f", "m", "day", "year(ts)", "i % 2"],
    "measure": [
        *("count(*)", "count({any})", "sum({Exact})", "sum(f)", "avg({Exact})", "avg(abs(d))"),
        *("min({Number})", "max({Text})", "max({Moment})", "count(*) FILTER (WHERE {Bool})"),
        *("sum(m) FILTER (WHERE {bool})", "stddev_pop(i)", "stddev(m)"),
    ],
    "frame": [
        *("", "ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING", "ROWS 2 PRECEDING"),
        "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    ],
    "window": [
        "{measure} OVER (PARTITION BY {key} ORDER BY id {sort} {frame})",
        *("rank() OVER (ORDER BY {key} {sort})", "dense_rank() OVER (ORDER BY {key} {sort})"),
        *("row_number() OVER (ORDER BY {key} {sort}, id)", "lag({any}) OVER (ORDER BY id)"),
        *("lead({any}, 2) OVER (ORDER BY id)", "sum(m) OVER (ORDER BY {key})"),
    ],
    "query": [
        *["SELECT id, {any}, {any} AS x, {any} FROM t"] * 6,
        *["SELECT id FROM t WHERE {Bool}", "SELECT id, {any} FROM t WHERE {filter}"] * 2,
        "SELECT id, {key} AS k FROM t ORDER BY k {sort}, {key} {sort}, 1 LIMIT 9 OFFSET {small}",
        "SELECT id, -i AS i FROM t ORDER BY i {sort}, id",
        "SELECT id, -i AS i FROM t WHERE i < 3 ORDER BY i + 0 {sort}, id",
        "SELECT {Exact} AS x, x + 1 AS y FROM t WHERE x > 0",
        "SELECT DISTINCT {key}, {key} FROM t",
        "SELECT {measure}, {measure}, count(DISTINCT {key}), avg(DISTINCT m) FROM t WHERE {filter}",
        "SELECT {key} AS k, {measure}, count(*) AS n FROM t GROUP BY k HAVING n > {small}",
        "SELECT {key}, {key}, {measure} FROM t GROUP BY 1, 2",
        "SELECT -i AS i, count(*) FROM t GROUP BY i HAVING i > 0",
        "SELECT id, {window}, {window} FROM t",
        "SELECT * FROM u {side} JOIN (SELECT l, i, id FROM t WHERE {filter}) x USING (i)",
        "SELECT id, t.id, u.id FROM t {side} JOIN u USING (id) WHERE {filter}",
        "SELECT * FROM u NATURAL {side} JOIN (SELECT i, s, b FROM t) x",
        'SELECT t.id, u.* FROM t {side} JOIN u ON t.i = u.i WHERE {filter} AND "é" = 1',
        'SELECT t.id, u.id FROM t, u WHERE t.id = u.id AND "é" {compare} 2',
        "SELECT count(*), count(p.id) FROM pos p, u {side} JOIN t ON t.i = u.i AND {filter}",
        "SELECT t.id, b.id FROM t JOIN t b ON t.i = b.i WHERE t.id < 5 AND b.id > 7",
        "SELECT i FROM t {set} {all} SELECT m FROM u {set} {all} SELECT i FROM t WHERE {filter}",
        "(SELECT {Text} AS x FROM t) {set} {all} (SELECT s FROM u) ORDER BY x {sort}",
        "SELECT (SELECT max(u.m) FROM u WHERE u.i = t.i), (SELECT count(*) FROM u) FROM t",
        "SELECT x, col1 FROM (VALUES (1, 'a'), (2.5, NULL)) AS r(x) JOIN t ON x = m",
        "SELECT i, m FROM u AS r(i, s, id) WHERE i {compare} 3",
        "WITH t AS (SELECT id + 1 AS id, i FROM t WHERE {filter}) SELECT * FROM t WHERE id > 3",
        "WITH a AS (FROM u), u(id) AS (SELECT 2) SELECT a.s, pos.id FROM a JOIN u USING (id), pos",
        "SELECT * FROM (WITH u AS (SELECT 1 AS n) FROM u) x, u WHERE i {compare} n",
        "SELECT i, m, text FROM v WHERE m {compare} {constant}",
        "SELECT v.n, pos.s FROM v {side} JOIN pos USING (id)",
        None,
        "SELECT i, b, {measure} FROM t WHERE {filter} GROUP BY ROLLUP (i, b)",
        "SELECT i, s, count(*) FROM t GROUP BY GROUPING SETS ((i), (s, i), ())",
        "SELECT {key}, {measure} FROM t GROUP BY ALL ORDER BY ALL",
        "WITH RECURSIVE u AS (SELECT i FROM u UNION SELECT i + 4 FROM u WHERE i < 6) FROM u",
        "WITH RECURSIVE a AS (SELECT i FROM u), u AS (SELECT 99 AS i) FROM a UNION ALL FROM u",
        "WITH RECURSIVE t AS (SELECT id FROM t WHERE {filter}) SELECT count(*) FROM t",
        "SELECT id, x FROM t, (SELECT i + 1 AS x) WHERE {filter}",
        "SELECT COLUMNS('^[im]$'), #1 FROM t WHERE {filter}",
        "SELECT * EXCLUDE (s) REPLACE (i + 1 AS i) FROM u",
        "SELECT x, x.s FROM u x WHERE i {compare} 1",
        "SELECT j.l, to_json(j) FROM (u JOIN (SELECT id, l FROM t) x USING (id)) j",
        "SELECT id FROM t WHERE {filter} QUALIFY row_number() OVER (ORDER BY id DESC) < 3",
        "SELECT DISTINCT ON (i) i, id FROM t ORDER BY i, id",
        "SELECT t.id, u.id FROM t ASOF JOIN u ON t.id >= u.id WHERE u.i > 0",
        "SELECT id FROM t ANTI JOIN u ON t.i = u.i AND u.id < 4 WHERE {filter}",
        "SELECT list_transform([1, 2], lambda i: i + l), s[1:2] FROM t",
        "SELECT count(*) FROM t JOIN (SELECT 1 AS s) x USING (s) WHERE s = '1'",
        "PIVOT (SELECT m, n, id FROM v) ON n USING sum(id)",
        "UNPIVOT (SELECT id, i FROM pos) ON i",
        "SELECT column_name, column_type FROM (DESCRIBE v)",
    ],
}
# At the last level, a compound expression is a simple one.
SIMPLE = {name: name.lower() for name in GRAMMAR if name[0].isupper()}


def rows_of(table, seed, count=14):
    chance = random.Random(f"{seed} {table}")
    return [
        {"id": n} | {name: chance.choice([*COLUMNS[name][1], None]) for name in TABLES[table]}
        for n in range(count)
    ]


def generate(seed, count, *, exotic):
    """Queries. `exotic` is the share that may use what only DuckDB is sure to run."""
    chance = random.Random(seed)

    def expand(name, depth, anything):
        if name in SIMPLE and (depth > 3 or chance.random() < 0.25):
            name = SIMPLE[name]
        forms = GRAMMAR[name]
        forms = forms[: forms.index(None)] if None in forms and not anything else forms
        form = chance.choice([each for each in forms if each is not None])
        return re.sub(r"\{(\w+)\}", lambda hole: expand(hole[1], depth + 1, anything), form)

    return [expand("query", 0, chance.random() < exotic) for _ in range(count)]
