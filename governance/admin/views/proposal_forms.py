"""Makes the form for any kind of decision from the JSON schema of its params."""

import re
from contextlib import suppress
from typing import Any
from uuid import UUID

from django import forms
from django.db.models import QuerySet
from django.utils.translation import gettext_lazy as _

from governance.admin.forms import ReasonForm, raw_choices
from governance.admin.shortcuts import as_text
from governance.decisions.kind import Choices, Kind, parse
from governance.i18n import label, translated
from governance.models import Dataset, Decision
from storage.errors import StorageError
from storage.rows.shape import Shape

# As refusals name them, which puts each error on its field.
PREFIX = "params."
MAX_OFFERED = 500
LABELS = {
    "target_file_mib": _("Target file size, in MiB"),
    "row_group_mib": _("Row group size, in MiB"),
    "object": _("Dataset"),
    "objects": _("Datasets"),
    "workspace": _("Tenant"),
}


class Tick(forms.BooleanField):
    def prepare_value(self, value: Any) -> bool:
        """What is prefilled is text, and a checkbox would take "false" for true."""
        return bool(self.to_python(value))


class Lines(forms.CharField):
    widget = forms.Textarea({"rows": 4})

    def clean(self, value: Any) -> list[str] | None:
        return [line.strip() for line in super().clean(value).splitlines() if line.strip()] or None


class Ticks(Lines):
    """Lines, as a box to tick for each that is possible."""

    def prepare_value(self, value: Any) -> Any:
        return value.splitlines() if isinstance(value, str) else value

    def clean(self, value: Any) -> list[str] | None:
        return super().clean("\n".join(value or ()))


class Numbers(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return value and value.replace("\n", ", ")

    def clean(self, value: Any) -> list[str] | None:
        """Takes them as people and titles write them, such as `10%, 50 %`."""
        numbers = re.findall(r"[^\s,;%]+", super().clean(value))
        if wrong := [each for each in numbers if not re.fullmatch("-?[0-9]{1,9}", each)]:
            why = _("“%(text)s” is not a whole number. Write them as in 10, 50, 100.")
            raise forms.ValidationError(why, params={"text": wrong[0]})
        return numbers or None


class JsonText(forms.JSONField):
    def prepare_value(self, value: Any) -> Any:
        """What is prefilled is JSON text already."""
        return value if isinstance(value, str) or value is None else super().prepare_value(value)


class ParamsForm(forms.Form):
    def __init__(self, data: Any, *, kind: type[Kind], initial: dict[str, str]) -> None:
        schema = kind.model_json_schema()
        params = schema["properties"]
        if {"object", "objects"} <= params.keys():  # One list does for both.
            del params["object"]
            both = f"{initial.get('object', '')}\n{initial.get('objects', '')}"
            initial = initial | {"objects": both.strip()}
        super().__init__(data, initial={PREFIX + name: text for name, text in initial.items()})
        chosen = {
            name: data.getlist(PREFIX + name) if data else [initial.get(name, "")]
            for name in ("object", *params)
        }
        choices: Choices = {}
        with suppress(StorageError):  # With the catalog away, names can still be typed.
            choices = kind.choices()
        for name, described in params.items():
            param = _resolved(described, schema)
            called = LABELS.get(name, label(name).capitalize())
            optional = param.get("default", "") is None
            options = {
                "label": _("%s (optional)") % called if optional else called,
                "help_text": translated(param.get("description", "")),
                "required": name in schema.get("required", ()),
                "initial": as_text(param["default"]) if "default" in param else None,
            }
            items = _resolved(param.get("items", {}), schema)
            field = _offered(name, choices, chosen, options) or _field(param, items, options)
            self.fields[PREFIX + name] = field


class ProposalForm(ParamsForm, ReasonForm):
    def __init__(self, data: Any, **options: Any) -> None:
        super().__init__(data, **options)
        self.fields["reason"] = self.fields.pop("reason")  # Last, after the params.


def proposal_of(kind: str, values: dict[str, Any]) -> Kind:
    """Makes the proposal from the values of a `ParamsForm`."""
    given = {name: value for name, value in values.items() if value not in ("", None)}
    return parse(kind, {name.removeprefix(PREFIX): value for name, value in given.items()})


def _resolved(param: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Follows a param's reference to an enum, and drops the null of an optional one."""
    choices = [each for each in param.get("anyOf", ()) if each.get("type") != "null"]
    if len(choices) == 1:
        param = choices[0] | param
    if "$ref" in param:
        param = schema["$defs"][param["$ref"].rpartition("/")[2]] | param
    return param


def _field(param: dict[str, Any], items: dict[str, Any], options: dict[str, Any]) -> forms.Field:
    match param:
        case {"enum": values}:
            kinds = {str(value): value for value in values}
            options["widget"] = forms.Select({"translate": "no"})  # Its help text names them.
            return forms.TypedChoiceField(
                choices=[("", "—"), *raw_choices(values)], coerce=kinds.get, **options
            )
        case {"type": "boolean"}:
            options["required"] = False  # Or it could only be true.
            return Tick(**options)
        case {"type": "integer"}:
            return forms.IntegerField(**options)
        case {"type": "string" | "number"}:
            return forms.CharField(**options)
        case {"type": "array"} if items.get("type") == "integer":
            options["help_text"] += " " + str(_("Separate them with commas."))
            return Numbers(**options)
        case {"type": "array"} if items.get("type") == "string":
            options["help_text"] = options["help_text"] or _("One on each line.")
            return Lines(**options)
    options["help_text"] = options["help_text"] or _("As JSON.")
    return JsonText(**options)


def _offered(
    name: str, choices: Choices, chosen: dict[str, list[str]], options: dict[str, Any]
) -> forms.Field | None:
    """Makes a field with the kind's choices. What a link has chosen stays, to be told why not."""
    if name == "columns" and (ids := _ids(chosen["object"])):
        dataset = Dataset.objects.filter(id__in=ids).first()
        if dataset and dataset.shape:
            return _ticks(raw_choices(Shape.from_json(dataset.shape).names), options)
    if name not in choices:
        return None
    possible: Any = choices[name]
    if name in ("object", "objects"):
        offered = _datasets(possible, chosen[name], options)
    elif name == "decision":
        offered = _decisions(possible, chosen[name])
    else:
        offered = raw_choices(dict.fromkeys([*possible, *filter(None, chosen[name])]))
    if not offered:
        options["help_text"] = _("There is nothing now that this could be proposed for.")
    if name == "objects":
        return _ticks(offered, options | {"required": True})
    return _select(offered, options)


def _select(choices: list[tuple[str, str]], options: dict[str, Any]) -> forms.Field:
    return forms.CharField(widget=forms.Select(choices=[("", "—"), *choices]), **options)


def _ticks(choices: list[tuple[str, str]], options: dict[str, Any]) -> forms.Field:
    return Ticks(widget=forms.CheckboxSelectMultiple(choices=choices), **options)


def _datasets(
    possible: QuerySet[Dataset], chosen: list[str], options: dict[str, Any]
) -> list[tuple[str, str]]:
    """Returns those that were chosen on another page, or else the possible ones."""
    datasets = Dataset.objects.live().filter(id__in=ids) if (ids := _ids(chosen)) else possible
    offered = list(datasets.select_related("project__workspace").order_by("name")[:MAX_OFFERED])
    if not ids and len(offered) == MAX_OFFERED:
        options["help_text"] = _("If it is not listed, start from its finding or its page.")
    return [(str(each.id), f"{each} ({each.project.workspace})") for each in offered]


def _decisions(possible: QuerySet[Decision], chosen: list[str]) -> list[tuple[str, str]]:
    decisions = Decision.objects.filter(id__in=ids) if (ids := _ids(chosen)) else possible
    latest = decisions.only("title", "proposed_at").order_by("-proposed_at")[:MAX_OFFERED]
    return [
        (str(one.id), f"{translated(one.title)} ({one.proposed_at:%Y-%m-%d %H:%M})")
        for one in latest
    ]


def _ids(texts: list[str]) -> list[UUID]:
    try:
        return [UUID(text) for text in "\n".join(texts).split()]
    except ValueError:
        return []
