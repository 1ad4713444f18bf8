"""Makes the form for any kind of decision from the JSON schema of its params."""

from typing import Any
from uuid import UUID

from django import forms
from django.utils.translation import gettext_lazy as _

from governance.admin.forms import ReasonForm, raw_choices
from governance.admin.shortcuts import as_text
from governance.decisions.kind import Kind, parse
from governance.i18n import label, translated
from governance.models import Dataset, Port, Workspace
from storage.rows.shape import Shape

# As refusals name them, which puts each error on its field.
PREFIX = "params."
MAX_DATASETS = 500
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
        return super().clean(value).replace(",", " ").split() or None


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
            for name in ("object", "objects")
        }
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
            field = _offered(name, chosen, options) or _field(param, items, options)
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
        case {"type": "array"} if items.get("type") in ("integer", "number"):
            options["help_text"] += " " + str(_("Separate them with commas."))
            return Numbers(**options)
        case {"type": "array"} if items.get("type") == "string":
            options["help_text"] = options["help_text"] or _("One on each line.")
            return Lines(**options)
    options["help_text"] = options["help_text"] or _("As JSON.")
    return JsonText(**options)


def _offered(
    name: str, chosen: dict[str, list[str]], options: dict[str, Any]
) -> forms.Field | None:
    """Makes a field with choices, for a param that names something which exists."""
    match name:
        case "port":
            return _select(raw_choices(Port.objects.order_by("name")), options)
        case "workspace":
            tenants = Workspace.objects.order_by("slug").values_list("slug", flat=True)
            return _select(raw_choices(tenants), options)
        case "object":
            return _select(_datasets(chosen["object"], options), options)
        case "objects":
            return _ticks(_datasets(chosen["objects"], options), options | {"required": True})
        case "columns" if ids := _ids(chosen["object"]):
            dataset = Dataset.objects.filter(id__in=ids).first()
            if dataset and dataset.shape:
                return _ticks(raw_choices(Shape.from_json(dataset.shape).names), options)
    return None


def _select(choices: list[tuple[str, str]], options: dict[str, Any]) -> forms.Field:
    return forms.CharField(widget=forms.Select(choices=[("", "—"), *choices]), **options)


def _ticks(choices: list[tuple[str, str]], options: dict[str, Any]) -> forms.Field:
    return Ticks(widget=forms.CheckboxSelectMultiple(choices=choices), **options)


def _datasets(chosen: list[str], options: dict[str, Any]) -> list[tuple[str, str]]:
    """Returns the datasets to offer: those that were chosen on another page, or else all."""
    datasets, ids = Dataset.objects.live().with_related().order_by("name"), _ids(chosen)
    offered = list((datasets.filter(id__in=ids) if ids else datasets)[:MAX_DATASETS])
    if not ids and len(offered) == MAX_DATASETS:
        options["help_text"] = _("If it is not listed, start from its finding or its page.")
    return [(str(each.id), f"{each} ({each.project.workspace})") for each in offered]


def _ids(texts: list[str]) -> list[UUID]:
    try:
        return [UUID(text) for text in "\n".join(texts).split()]
    except ValueError:
        return []
