import pytest

from governance.language.phrasebook import MAX_CLAUSES, MAX_TEXT_LENGTH, Entry, Phrasebook

BOOK = {
    "and": "y",
    "open": "abierto",
    "rows": "filas",
    "Stamp the natives": "Marcar los nativos",
    "Run one.": "Ejecute uno.",
    "No census has finished. Run one.": "Ningún censo terminó. Ejecute otro.",
    "The bytes are gone from": "Faltan los bytes de",
    "{0} table": "{0:number} tabla",
    "{0} tables": "{0:number} tablas",
    "{0} views": "{0:number} vistas",
    "{0} of {1}": "{0:phrase} de {1:phrase}",
    "No {0}": "Sin {0}",
    "Enter {0}: {1}": "Entrar en {0}: {1:phrase}",
    "It is {0}.": "Está {0:label}.",
    "Unpin {0}": "Desanclar {0}",
    "Moves {0} to {1}.": "A {1} van {0:phrase}.",
    "There is no port {0}.": "No existe el puerto {0}.",
    "Undo: {0}": "Deshacer: {0:phrase}",
    "Send {{{0}}}, please.": "Envíe {{{0}}}.",
}


@pytest.mark.parametrize(
    ("english", "spanish"),
    [
        ("Run one.", "Ejecute uno."),
        ("No census has\nfinished. Run one.", "Ningún censo terminó. Ejecute otro."),
        ("There is no port a.b. Run one.", "No existe el puerto a.b. Ejecute uno."),
        ("Moves 1 table to prod/.", "A prod/ van 1 tabla."),
        ("Moves 1,200 tables and 2 views to x.", "A x van 1,200 tablas y 2 vistas."),
        ("The bytes are gone from: a; b.", "Faltan los bytes de: a; b."),
        ("Undo: Enter P1: stamp the natives", "Deshacer: Entrar en P1: marcar los nativos"),
        ("name: Run one.", "name: Ejecute uno."),
        ("2 views of 3 tables", "2 vistas de 3 tablas"),
        ("Moves Rate of climb to x.", "A x van Rate of climb."),
        ("3 tables.", "3 tablas."),
        ("It is open.", "Está abierto."),
        ("Send {x}, please.", "Envíe {x}."),
        ("Unpin main › default › flights", "Desanclar main › default › flights"),
    ],
)
def test_a_text_is_translated_through_the_messages_that_made_it(english, spanish):
    assert Phrasebook(BOOK).translate(english) == spanish


@pytest.mark.parametrize("name", ["rows", "Stamp the natives", "3 tables", "{0}", "<b>%s", "a\0b"])
def test_a_name_is_kept_even_where_it_reads_like_a_message(name):
    said = Phrasebook(BOOK).translate(f"There is no port {name}.")
    assert said == f"No existe el puerto {name}."


def test_a_lone_word_is_translated_only_as_a_label():
    book = Phrasebook(BOOK)
    assert book.translate("rows") == "rows"
    assert book.translate("The bytes are gone from: rows; open.").endswith(": rows; open.")
    assert book.translate("Moves rows to x.") == "A x van rows."
    assert (book.label("rows"), book.label("Open"), book.label("P1")) == ("filas", "Abierto", "P1")


@pytest.mark.parametrize(
    "text", ["", "sales tables", "No message has ever said any such thing.", "this and that"]
)
def test_what_no_message_made_stays_as_it_is(text):
    assert Phrasebook(BOOK).translate(text) == text


def test_a_text_past_the_limit_stays_english():
    text = "Run one. " * (MAX_TEXT_LENGTH // 9) + "Run one."
    assert Phrasebook(BOOK).translate(text) == text
    assert Phrasebook(BOOK).translate(text[9:]).endswith("Ejecute uno.")


def test_the_work_grows_linearly_with_a_text_that_matches_everywhere(monkeypatch):
    tried, values_in = [], Entry.values_in
    monkeypatch.setattr(Entry, "values_in", lambda *args: tried.append(1) or values_in(*args))

    def work(clauses):
        tried.clear()
        Phrasebook(BOOK).translate("".join(f"Undo: Enter {n}: " for n in range(clauses)))
        return len(tried)

    assert 0 < work(4 * MAX_CLAUSES) < 2.3 * work(2 * MAX_CLAUSES)
