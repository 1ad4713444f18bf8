"""`carbon makemessages`, on a checkout that has one module and one template."""

import shutil
from pathlib import Path

import pytest
from babel.messages.pofile import read_po, write_po
from django.core.management import CommandError, call_command

PO = Path("governance/locale/es/LC_MESSAGES/django.po")
MODULE = 'raise Invalid(_("There is no port {name!r}.").format(name=name))\n'
TEMPLATE = """
  <p title="{% translate "It's 100%" %}">{{ name|default:_("none") }}
    {% blocktranslate trimmed count n=n %}
      <b>{{ n }}</b> row {% plural %} <b>{{ n }}</b> rows
    {% endblocktranslate %}
"""
PORT = "There is no port {name!r}."
ROWS = ("<b>%(n)s</b> row", "<b>%(n)s</b> rows")
FILAS = ("<b>%(n)s</b> de filas", "<b>%(n)s</b> filas")  # Millions have a form of their own.
SPANISH = {
    PORT: "No existe el puerto {name!r}.",
    "It's 100%%": "Es el 100 %%",
    "none": "ninguno",
    ROWS: ("<b>%(n)s</b> fila", *FILAS),
}


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch, settings):
    header = (Path(__file__).parents[3] / PO).read_text().partition("\n\n")[0]
    monkeypatch.chdir(tmp_path)
    settings.LOCALE_PATHS = [tmp_path / "governance/locale"]
    PO.parent.mkdir(parents=True)
    PO.write_text(f"{header}\n")
    Path("ports.py").write_text(MODULE)
    Path("page.html").write_text(TEMPLATE)
    call_command("makemessages")
    translate(SPANISH)


def translate(translations, *flags):
    with PO.open("rb") as file:
        catalogue = read_po(file)
    for message in catalogue:
        if message.id in translations:
            message.string = translations[message.id]
            message.flags.update(flags)
    with PO.open("wb") as file:
        write_po(file, catalogue)


def faults():
    before = PO.read_bytes()
    try:
        call_command("makemessages", "--check")
    except CommandError as error:
        return [line.split(": ")[1] for line in str(error).splitlines() if f"{PO}: " in line]
    finally:
        assert PO.read_bytes() == before
    return []


def test_a_new_or_a_removed_message_fails_the_check_until_the_catalogue_follows():
    assert faults() == []
    Path("ports.py").write_text('_("Something quite different.")\n')
    assert faults() == ["obsolete", "missing"]
    call_command("makemessages")
    assert faults() == ["missing"]
    translate({"Something quite different.": "Algo muy distinto."})
    assert faults() == []


def test_a_reworded_message_is_fuzzy_and_fails_the_check():
    Path("ports.py").write_text(MODULE.replace("no port", "no such port"))
    assert faults() == ["fuzzy"]


@pytest.mark.parametrize(
    "wrong",
    [
        *({PORT: said} for said in ("No.", "{nombre!r}", "{name!r", "{name}")),
        {"It's 100%%": "Es el 100 %"},
        {"none": 'el "ninguno"'},
        {ROWS: ("<b>%(m)s</b> fila", *FILAS)},
        {ROWS: ("<b>%(n)s fila", *FILAS)},
    ],
)
def test_a_translation_whose_placeholders_or_markup_differ_fails_the_check(wrong):
    translate(wrong)
    assert faults()[0] == "placeholders differ"


def test_what_only_msgfmt_sees_fails_the_check():
    translate({"none": "ninguno\n"})
    with pytest.raises(CommandError, match="do not both end with"):
        call_command("makemessages", "--check")


def test_it_refuses_to_run_outside_a_checkout():
    shutil.rmtree("governance")
    with pytest.raises(CommandError, match="checkout's root"):
        call_command("makemessages")
