import pytest

from governance.language.catalogues import LOCALE, faults, main, read, write

MODULE = 'raise Invalid(f"There is no port {name}.")\nf"{_(\'Marked\')}"\n'
TEMPLATE = """
  <p title="{% translate "It's 100%" %}">{{ name|default:_("none") }}
    {% blocktranslate trimmed count n=n %}
      <b>{{ n }}</b> row {% plural %} <b>{{ n }}</b> rows
    {% endblocktranslate %}
"""
ROWS = ("<b>%(n)s</b> row", "<b>%(n)s</b> rows")
FILAS = ("<b>%(n)s</b> de filas", "<b>%(n)s</b> filas")  # Millions have a form of their own.
SPANISH = {
    "There is no port {0}.": "No existe el puerto {0}.",
    "Marked": "Marcado",
    "It's 100%%": "Es el 100 %%",
    "none": "ninguno",
    ROWS: ("<b>%(n)s</b> fila", *FILAS),
}


@pytest.fixture
def root(tmp_path):
    (tmp_path / LOCALE / "es").mkdir(parents=True)
    (tmp_path / "governance/ports.py").write_text(MODULE)
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/page.html").write_text(TEMPLATE)
    main([], tmp_path)
    translate(tmp_path, SPANISH)
    return tmp_path


def translate(root, translations, *flags):
    for file in root.rglob("*.po"):
        catalogue = read(file)
        for message in catalogue:
            if message.id in translations:
                message.string = translations[message.id]
                message.flags.update(flags)
        write(file, catalogue)


def contents(root):
    return {file: file.read_text() for file in root.rglob("*.po")}


def reasons(root):
    return [fault.split(": ")[1] for fault in faults(root)]


def test_modules_and_templates_give_all_their_messages(root):
    messages = {message.id for file in root.rglob("*.po") for message in read(file) if message.id}
    assert messages == SPANISH.keys()
    assert main(["--check"], root) == 0


def test_moving_lines_changes_no_catalogue_and_renaming_a_value_loses_nothing(root):
    before = contents(root)
    (root / "governance/ports.py").write_text(f"\n\n{MODULE}")
    main([], root)
    assert contents(root) == before
    (root / "governance/ports.py").write_text(MODULE.replace("name", "port.name"))
    assert reasons(root) == []


def test_a_reworded_sentence_fails_the_check_until_it_is_translated(root, capsys):
    before = contents(root)
    (root / "governance/ports.py").write_text(MODULE.replace("no port", "no such port"))
    assert main(["--check"], root) == 1
    assert "prose.po: missing: 'There is no such port {0}.'" in capsys.readouterr().out
    assert (reasons(root), contents(root)) == (["missing", "obsolete"], before)
    main([], root)
    assert reasons(root) == ["missing"]
    translate(root, {"There is no such port {0}.": "No existe {0}."})
    assert reasons(root) == []


def test_a_fuzzy_translation_fails_the_check(root):
    translate(root, {"none": "ninguno"}, "fuzzy")
    main([], root)
    assert reasons(root) == ["fuzzy"]


@pytest.mark.parametrize(
    "wrong",
    [
        *({"There is no port {0}.": said} for said in ("No.", "{1}", "{0", "{0:frase}", "{0.x}")),
        {"It's 100%%": "Es el 100 %"},
        {"none": 'el "ninguno"'},
        {ROWS: ("<b>%(m)s</b> fila", *FILAS)},
        {ROWS: ("<b>%(n)s fila", *FILAS)},
    ],
)
def test_a_translation_whose_slots_or_markup_differ_fails_the_check(root, wrong):
    translate(root, wrong)
    assert reasons(root) == ["slots differ"]
