"""A form for any kind of decision, made from the JSON schema of its params."""

import json
from typing import Any
from uuid import UUID

from django import forms
from django.utils.translation import gettext_lazy as _

from governance.console.fields import plain, prose
from governance.decisions.kind import Kind, parse
from governance.models import Dataset

# As refusals name them, which puts each error on its field.
PREFIX = "params."
MOST_DATASETS = 500


class Lines(forms.CharField):
    widget = forms.Textarea({"rows": 4})

    def clean(self, value: Any) -> list[str] | None:
        return [line.strip() for line in super().clean(value).splitlines() if line.strip()] or None


class JsonText(forms.JSONField):
    def prepare_value(self, value: Any) -> Any:
        """What is prefilled is JSON text already."""
        return value if isinstance(value, str) or value is None else super().prepare_value(value)


class ParamsForm(forms.Form):
    def __init__(self, data: Any, *, kind: type[Kind], initial: dict[str, str]) -> None:
        super().__init__(data, initial={PREFIX + name: text for name, text in initial.items()})
        self.kind = kind
        schema = kind.model_json_schema()
        for name, described in schema["properties"].items():
            param = _resolved(described, schema)
            options = {
                "label": name.replace("_", " ").capitalize(),
                "help_text": described.get("description", ""),
                "required": name in schema.get("required", ()),
                "initial": as_text(param["default"]) if "default" in param else None,
            }
            if name == "object":
                chosen = data.get(PREFIX + name) if data else initial.get(name)
                self.fields[PREFIX + name] = _dataset_field(chosen, options)
            else:
                items = _resolved(param.get("items", {}), schema)
                self.fields[PREFIX + name] = _field(param, items, options)

    def proposal(self) -> Kind:
        params = {
            name.removeprefix(PREFIX): value
            for name, value in self.cleaned_data.items()
            if name.startswith(PREFIX) and value not in ("", None)
        }
        return parse(self.kind.kind, params)


class ReasonForm(forms.Form):
    reason = prose(_("Reason"), help_text=_("For the owner who approves it, and for the record."))


class ProposalForm(ParamsForm, ReasonForm):
    def __init__(self, data: Any, **options: Any) -> None:
        super().__init__(data, **options)
        self.fields["reason"] = self.fields.pop("reason")  # Last, after the params.


def as_text(value: Any) -> str:
    """A param as its field holds it."""
    if isinstance(value, list) and all(isinstance(each, str | int | float) for each in value):
        return "\n".join(map(str, value))
    if isinstance(value, dict | list | bool):
        return json.dumps(value)
    return "" if value is None else str(value)


def _resolved(param: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Without the reference to an enum, or the null of an optional param."""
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
            return forms.TypedChoiceField(
                choices=[("", "—"), *plain(values)], coerce=kinds.get, **options
            )
        case {"type": "boolean"}:
            options["required"] = False  # Or it could only be true.
            return forms.BooleanField(**options)
        case {"type": "integer"}:
            return forms.IntegerField(**options)
        case {"type": "string" | "number"}:
            return forms.CharField(**options)
        case {"type": "array"} if items.get("type") in ("string", "integer", "number"):
            options["help_text"] = options["help_text"] or _("One on each line.")
            return Lines(**options)
    options["help_text"] = options["help_text"] or _("As JSON.")
    return JsonText(**options)


def _dataset_field(chosen: str | None, options: dict[str, Any]) -> forms.Field:
    datasets = Dataset.objects.live().placed().order_by("name")
    try:
        offered = list(datasets.filter(id=UUID(chosen or "")))
    except ValueError:
        offered = list(datasets[:MOST_DATASETS])
        if len(offered) == MOST_DATASETS:
            options["help_text"] = _("If it is not listed, start from its finding or its page.")
    choices = [(str(each.id), f"{each} ({each.project.workspace})") for each in offered]
    widget = forms.Select(choices=[("", "—"), *choices])
    options["label"] = _("Dataset")
    return forms.CharField(widget=widget, **options)
