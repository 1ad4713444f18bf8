"""Form fields and choices that several pages use."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from django import forms
from django.db.models import QuerySet
from django.utils.functional import lazy
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from governance.access.places import full_name, schemas_held, schemas_seen
from governance.i18n import word
from governance.models import Principal, Privilege, Schema

F = TypeVar("F", bound=forms.Form)
NOT_OFFERED = _("That is gone, or is not yours to choose.")


def raw_choices(values: Iterable[Any]) -> list[tuple[str, str]]:
    """Choices that read as they do in the API."""
    return [(str(value), str(value)) for value in values]


def translated_choices(values: Iterable[Any]) -> list[tuple[str, StrOrPromise]]:
    """Choices that are Carbon's own words, such as states, in the reader's language."""
    return [(str(value), lazy(word, str)(value)) for value in values]


def textarea_field(label: StrOrPromise, *, rows: int = 3, **options: Any) -> forms.CharField:
    return forms.CharField(label=label, widget=forms.Textarea({"rows": rows}), **options)


class OwnChoiceField(forms.ModelChoiceField[Any]):
    """Offers only what the user may choose. Its form must pass through `offered_to`."""

    default_error_messages = {"invalid_choice": NOT_OFFERED}

    def __init__(self, choices_of: Callable[[Principal], QuerySet[Any]], **options: Any) -> None:
        super().__init__(None, **options)
        self.choices_of = choices_of


def offered_to(user: Principal, form: F) -> F:
    for field in form.fields.values():
        if isinstance(field, OwnChoiceField):
            field.queryset = field.choices_of(user)
    return form


class SchemaField(OwnChoiceField):
    """The schemas on which the user holds a privilege, or else all that they see."""

    def __init__(self, needs: Privilege | None = None, **options: Any) -> None:
        def schemas_of(user: Principal) -> QuerySet[Schema]:
            schemas = schemas_held(user, needs) if needs else schemas_seen(user)
            ordered = schemas.order_by("catalog__workspace__slug", "catalog__name", "name")
            return ordered.select_related("catalog__workspace")

        super().__init__(schemas_of, **options)

    def label_from_instance(self, obj: Schema) -> str:
        return full_name(obj)


class ReasonForm(forms.Form):
    reason = textarea_field(
        _("Reason"), help_text=_("For the owner who approves it, and for the record.")
    )
