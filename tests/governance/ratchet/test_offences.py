"""What counts, and what only looks as if it should."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from governance.ratchet.config import Config
from governance.ratchet.scan import places_in

CONFIG = Config.parse("", Path())


def found(extension, source, config=CONFIG):
    return [(each.ratchet, each.line) for each in places_in(f"a.{extension}", source, config)]


def cases(text):
    """One a line: an extension, then source in which ⏎ is a line break."""
    lines = (line.split(maxsplit=1) for line in text.strip().splitlines())
    return [(extension, source.replace("⏎", "\n")) for extension, source in lines]


BIRTHS = cases(r"""
ts  await db.query('INSERT INTO datasets (name) VALUES ($1)', [name])
ts  sql`insert⏎  into⏎  public."datasets"⏎ (name) values (${name})`
ts  sql`INSERT /* it's fine */ INTO -- really⏎ ${schema}.DataSets ${sql(row)}`
ts  db.query("INSERT INTO " +⏎ "datasets " + "(a) VALUES (" + a + ")")
ts  db.query("INSERT\nINTO\t\"datasets\" DEFAULT VALUES")
ts  db.query(['INSERT INTO', 'datasets (a)', 'VALUES (1)'].join(' '))
ts  const TABLE = 'datasets'; db.query(`INSERT INTO ${TABLE} (a) VALUES (1)`)
ts  db.execute(sql`insert into ${datasets} (a) values (1)`)
ts  q(`WITH a AS (INSERT INTO datasets AS d (a) SELECT 1 RETURNING id) SELECT * FROM a`)
ts  q(`BEGIN; INSERT INTO datasets VALUES (1); COMMIT`)
ts  let q = 'INSERT INTO datasets '; q += rest
ts  await supabase⏎  .from("datasets") // why⏎  .insert({ name })
ts  await supabase?.schema('public').from<Row>(`datasets` as const)!.upsert(row).select()
ts  await supabase.from<Row>('datasets').insert(row)
ts  const table = supabase.from('datasets'); await table.insert(row)
ts  const TABLE = 'datasets' as const; await supabase.from(TABLE).insert(row)
ts  supabase.from('datasets')['insert'](row)
tsx const A = () => <b onClick={() => supabase.from('datasets').insert(row)}>it's</b>
jsx const A = () => <b onClick={() => supabase.from('datasets').insert(row)}>it's</b>
ts  await prisma.dataset.create({ data })
ts  await this.orm.datasets.createMany({ data: rows })
ts  await tx.dataset.upsert(everything)
ts  prisma.project.create({ data: { name, datasets: { create: [{ name }] } } })
ts  await db.insert(schema.datasets).values(row).returning()
ts  import { datasetsTable as t } from './schema'; db.insert(t).values(row)
js  const knex = require('knex')(config); knex('public.datasets').insert(row)
js  knex.insert(row).into('datasets')
js  knex.into('datasets').insert(row)
js  knex.batchInsert('datasets', rows)
ts  db.insertInto('datasets').values(row).execute()
ts  db.withSchema('public').insertInto('datasets').values(row).execute()
js  Dataset.create({ name })
ts  const = = ;⏎}}}⏎supabase.from('datasets').insert(row);⏎function (
py  cursor.execute(f"INSERT INTO {schema}.datasets (a) VALUES ({a})")
py  cursor.execute("INSERT "⏎ "INTO datasets "⏎ "VALUES (%s)", [a])
py  cursor.execute('''⏎ -- don't⏎ insert into %s.datasets (a) values (1)''' % schema)
py  cursor.execute(" ".join(["INSERT INTO", "datasets VALUES (1)"]))
py  def f(): run(f"INSERT INTO {TABLE} VALUES (1)")⏎TABLE = "datasets"
py  run(f"INSERT INTO {Dataset._meta.db_table} VALUES (1)")
py  cursor.copy("COPY datasets (id) FROM STDIN")
py  Dataset.objects.create(name=name)
py  await models.Dataset.objects.using("x").aget_or_create(name=name)
py  from app import Dataset as D⏎D.objects.bulk_create(rows)
py  apps.get_model("app", "Dataset").objects.create()
py  project.datasets.create(name=name)
py  Dataset(name=name).save()
py  new = Dataset(name=name)⏎new.save()
py  def insert(dataset): dataset.save(force_insert=True)
py  session.add(Dataset(name=name))
py  new = Dataset()⏎db.session.add(new)
py  session.add_all([Dataset(name=name) for name in names])
py  session.execute(sa.insert(Dataset).values(name=name))
py  connection.execute(datasets.insert().values(name=name))
py  datasets = Table("datasets", metadata)⏎connection.execute(datasets.insert(), rows)
py  supabase.table("datasets").upsert(row).execute()
sql insert⏎into "public" . "datasets"(a) values ('it''s');
sql INSERT INTO datasets VALUES (1); INSERT INTO datasets_archive SELECT * FROM datasets;
sql MERGE INTO datasets d USING s ON true WHEN NOT MATCHED THEN INSERT VALUES (1);
sql CREATE FUNCTION f() RETURNS void AS $f$ BEGIN INSERT INTO datasets VALUES (1); END $f$;
sql DO $$ BEGIN EXECUTE format('INSERT INTO %I.datasets VALUES (1)', s); END $$;
sql COPY other FROM stdin;⏎it's⏎\.⏎INSERT INTO datasets VALUES (1);
""")

ROWS = cases(r"""
ts  q(`SELECT data⏎ FROM⏎ public.dataset_rows r⏎ WHERE id = ${id}`)
ts  q('select data from dataset_rows')
ts  q('select a from dataset_rows a')
ts  q('SELECT * FROM a, "dataset_rows" AS r')
ts  sql += ' LEFT JOIN dataset_rows r ON r.id = d.id'
ts  q('DELETE FROM dataset_rows WHERE dataset_rows.id = ?')
ts  supabase.from('dataset_rows').select('*').eq('id', id)
ts  supabase.from('dataset_rows').insert(rows)
ts  supabase.from('datasets').select('id, dataset_rows(data)')
ts  prisma.datasetRow.findMany({ where })
ts  db.query.datasetRows.findMany()
ts  db.select().from(datasetRows).where(eq(datasetRows.id, id))
ts  db.selectFrom('dataset_rows as r').selectAll()
js  knex('dataset_rows').where({ id }).del()
js  knex('datasets').join('dataset_rows', 'a', 'b')
py  DatasetRow.objects.filter(id=id).order_by("id").first()
py  rows = DatasetRow.objects.filter(id=id)⏎rows.count()
py  session.query(DatasetRow).all()
py  run(select(DatasetRow).where(DatasetRow.id == 1))
py  run("UPDATE dataset_rows SET data = %s")
sql TRUNCATE TABLE ONLY dataset_rows;
sql CREATE INDEX ON dataset_rows (id);
""")

PERIMETER = cases(r"""
ts  new S3({ accessKeyId: process.env.R2_ACCESS_KEY_ID })
ts  const secret = process⏎.env⏎['AWS_SECRET_ACCESS_KEY']
ts  const { R2_SECRET_ACCESS_KEY } = process.env
tsx const a = <A k={env.NEXT_PUBLIC_S3_SECRET_KEY} />
js  Deno.env.get(`R2_API_TOKEN`)
js  exec('aws --secret $AWS_SECRET_ACCESS_KEY')
py  os.environ["AWS_ACCESS_KEY_ID"]
py  settings.r2_secret_access_key
sql SELECT secret FROM vault.secrets WHERE name = 'R2_SECRET_ACCESS_KEY';
""")

INNOCENT = cases(r"""
ts  // supabase.from('datasets').insert(row); process.env.R2_SECRET; FROM dataset_rows
ts  /**⏎ * INSERT INTO datasets (a) VALUES (1)⏎ * supabase.from('dataset_rows')⏎ */ f()
ts  q(`SELECT 1 -- INSERT INTO datasets VALUES (1)⏎ /* FROM dataset_rows */`)
ts  q("SELECT 1 -- nothing\n, 'INSERT INTO datasets VALUES (1)'")
ts  throw new Error('Failed to insert into datasets')
ts  throw new Error(`Insert into datasets failed: ${error}`)
ts  log('Never INSERT INTO datasets (use the gate)', "INSERT INTO datasets is forbidden")
ts  log('Could not read from dataset_rows', `${n} rows were copied from dataset_rows`)
ts  log('Select a file from dataset_rows', 'Delete from dataset_rows failed')
ts  log("use .from('datasets').insert( no more", 'Set R2_SECRET_ACCESS_KEY first')
ts  log('dataset_rows', counts.get('dataset_rows'))
tsx const a = <p>INSERT INTO datasets VALUES (1) with R2_SECRET</p>
ts  q('INSERT INTO datasets_archive (a) SELECT a FROM datasets')
ts  q('SELECT 1 FROM old_dataset_rows')
ts  supabase.from('datasets_archive').insert(row); supabase.from('datasets').select().update(a)
ts  supabase.from('audit').insert(datasets)
ts  prisma.dataset.findMany(); prisma.datasetArchive.create({ data })
ts  carbon.datasets.create({ name })
ts  Array.from(datasetRows).map(f); datasetRows.filter(f); props.datasetRows.find(f)
ts  db.insert(audit).select(db.select().from(datasets))
ts  const user2_token = credential.secretAccessKey
py  '''INSERT INTO datasets VALUES (1)'''⏎def f():⏎    '''SELECT * FROM dataset_rows'''
py  # Dataset.objects.create(); os.environ["AWS_ACCESS_KEY_ID"]
py  datasets.insert(0, dataset); seen.add(Dataset(id=1)); client.datasets.create(name=name)
py  found = Dataset.objects.get(id=1)⏎found.save()⏎found.transactions.create()
py  DatasetArchive.objects.create(); Dataset.objects.get().notes.create()
sql -- INSERT INTO datasets VALUES (1)⏎/* a /* nested */ INSERT INTO datasets VALUES (1) */
sql COMMENT ON TABLE a IS 'INSERT INTO datasets VALUES (1)'; COPY datasets TO STDOUT;
sql INSERT INTO datasets.other VALUES (1); SELECT a, dataset_rows, 1 AS dataset_rows FROM b;
sql GRANT INSERT ON datasets TO app; MERGE INTO datasets USING s ON true WHEN MATCHED THEN DELETE;
""")


@pytest.mark.parametrize(
    ("ratchet", "sources"), [("births", BIRTHS), ("rows", ROWS), ("perimeter", PERIMETER)]
)
def test_each_offence_counts_once_and_not_at_all_in_a_comment(ratchet, sources):
    missed = [case for case in sources if [name for name, _ in found(*case)] != [ratchet]]
    assert missed == []
    for extension, source in sources:
        mark = {"py": "# ", "sql": "-- "}.get(extension, "// ")
        assert found(extension, mark + source.replace("\n", "\n" + mark)) == []


def test_comments_prose_and_other_tables_do_not_count():
    assert [case for case in INNOCENT if found(*case)] == []


def test_a_place_is_the_line_that_names_the_table():
    source = "const é = '😀'\nq(`\n  SELECT ${\n a }\n  FROM\n  dataset_rows`)"
    [place] = places_in("a.ts", source, CONFIG)
    assert (place.line, place.column) == (6, 3)


def test_names_come_from_the_configuration():
    config = Config.parse(
        "births = {tables = ['assets'], models = ['Thing']}\nperimeter.credentials = ['LAKE_*']",
        Path(),
    )
    source = "Thing.objects.create()\nAsset.objects.create()\nDataset.objects.create()\nLAKE_KEY"
    assert found("py", source, config) == [("births", 1), ("births", 2), ("perimeter", 4)]


def test_very_long_expressions_are_read():
    assert found("js", "q('INSERT INTO datasets VALUES ('" + " + 'a,'" * 3000 + ")") == [
        ("births", 1)
    ]
    assert found("js", "db.from('dataset_rows')" + ".eq(1)" * 3000) == [("rows", 1)]


GAPS = st.lists(st.sampled_from([" ", "\n", "\t", "/* it's */", "-- ;\n"]), min_size=1, max_size=3)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    gaps=st.lists(GAPS.map("".join), min_size=3, max_size=3),
    table=st.sampled_from(["datasets", '"datasets"', "public.DATASETS", '"a b"."datasets"']),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    host=st.sampled_from([("sql", "{}"), ("ts", "q(`{}`)"), ("py", "q(f'''{} ''')")]),
)
def test_layout_hides_nothing(gaps, table, case, host):
    statement = case("insert{}into{}{}{}values (1)").format(gaps[0], gaps[1], table, gaps[2])
    assert [name for name, _ in found(host[0], host[1].format(statement))] == ["births"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(BIRTHS + ROWS + PERIMETER), st.integers(0, 90), st.integers(1, 9))
def test_broken_source_is_read_as_far_as_it_goes(case, at, length):
    extension, source = case
    broken = source[:at] + source[at + length :]
    assert all(1 <= line <= broken.count("\n") + 1 for _, line in found(extension, broken))
