from textwrap import dedent

import pytest

from governance.language.sentences import Sentence, sentences_in


def found(source):
    return [sentence.text for sentence in sentences_in(dedent(source))]


def test_an_f_string_is_one_message_whose_slots_say_what_fills_them():
    source = 'Invalid(f"{port.name} has {len(rows):,} rows. " "Try again.")'
    assert list(sentences_in(source)) == [
        Sentence("{0} has {1} rows. Try again.", ("port.name", "len(rows)"))
    ]


@pytest.mark.parametrize(
    ("source", "messages"),
    [
        ("f\"It {'is' if a else 'is not'} there.\"", ["It is there.", "It is not there."]),
        ('fault + (" It lies." if a else "")', ["{0} It lies."]),
        ("f\"Bound to {name or 'nothing'}.\"", ["Bound to {0}.", "Bound to nothing."]),
        ('f"Found {a}{b} here."', ["Found {0} here."]),
        ('"{equal} are equal".format(equal=1)', ["{0} are equal"]),
        ("f\"Drop {plural(n, 'table')}\"", ["Drop {0}", "{0} table", "{0} tables"]),
        ('audit.record("key-reported", key, took_over=1)', ["key reported", "took over"]),
        ('Sighting(subject, index={"caught_up": True})', ["caught up"]),
        ('class State(models.TextChoices): BACK = "rolled-back"', ["rolled back"]),
    ],
)
def test_each_way_in_which_an_expression_can_read_is_a_message(source, messages):
    assert found(source) == messages


def test_a_kind_of_decision_gives_its_docstring_and_its_params():
    source = '''
        class Purge(Kind, frozen=True):
            """Moves orphans
            away."""
            kind = "purge"
            grace_hours: int = Field(description="What is newer stays.")
    '''
    assert found(source) == ["Moves orphans away.", "grace hours", "What is newer stays."]


def test_text_for_programmers_and_machines_is_left_out():
    source = '''
        """A module's docstring."""
        assert ready, "It must be ready."
        log.warning("It went wrong.")
        query = f"SELECT id FROM {table} WHERE name = %s"
        frame = f"UNBOUNDED {side}"
        aliases = "columns schema_json fields"
        raise TypeError("That is no table.")
        key = "prefix-drift"
    '''
    assert found(source) == []
