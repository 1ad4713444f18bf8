"""Text that the console shows, though the extractor cannot see it where it is made."""

from django.utils.translation import gettext_noop, ngettext_lazy

# Unfold ships no translations.
UNFOLD = [
    gettext_noop("Apply Filters"),
    gettext_noop("Dark"),
    gettext_noop("Expand row"),
    gettext_noop("False"),
    gettext_noop("Go back"),
    gettext_noop("Light"),
    gettext_noop("No results found"),
    gettext_noop("Reset filters"),
    gettext_noop("System"),
    gettext_noop("This page yielded into no results. Create a new item or reset your filters."),
    gettext_noop("Toggle password visibility"),
    gettext_noop("True"),
    gettext_noop("Type to search"),
    gettext_noop("Welcome back to"),
    ngettext_lazy("%(counter)s result", "%(counter)s results"),
]

# Lone words that reach a sentence, a badge or a table of evidence through a variable.
WORDS = """
    Births Unification absent access_key_id and apitoken append approve both branch can cannot
    census claimant code column comma current data data_bytes day_first declare delivery demo_begun
    done downstream drifted email every_warehouse_listed expose exposed_pairs fell_back finding full
    gone graph inactive index installation item items jurisdiction key keys latent latent_pairs
    later layout layout_and_retention left list location_hint mend mended metadata metadata_bytes
    mirror_routes_moved missing missing_files modified_at month_first natives new next nothing
    notice objects_left only_in_iceberg operation or orphans other pipe point principal
    ratchetreport read refused reject replace reportedkey retention review right row
    scheduled_for seal semicolon snapshot tab tag total_bytes total_objects upstream vend withdraw
    write written
"""

# Nouns that are counted by a variable, and the units of Django's timesince.
NOUNS = "file hour minute month row view volume week year"

# What Pydantic says of a decision's params.
PYDANTIC = [
    "Extra inputs are not permitted",
    "Field required",
    "Input should be {choices}",
    "Input should be a valid UUID, {why}",
    "Input should be a valid integer, unable to parse string as an integer",
    "Input should be greater than or equal to {least}",
    "Input should be less than or equal to {most}",
    "List should have at least {least} {items} after validation, not {count}",
    "List should have at most {most} {items} after validation, not {count}",
    "String should have at most {most} characters",
    "String should match pattern {pattern}",
    "Value error, {why}",
]
