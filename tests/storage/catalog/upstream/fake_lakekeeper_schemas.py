"""What the stand-in for Lakekeeper makes of a schema, and how it refuses."""

from time import strptime

FORMATS = {
    "time": "%H:%M:%S",
    "timestamp": "%Y-%m-%dT%H:%M:%S",
    "timestamptz": "%Y-%m-%dT%H:%M:%S+00:00",
}


class Refused(Exception):
    """With no `kind`, it is answered in plain text."""

    def __init__(self, status, kind, message):
        super().__init__(message)
        self.status, self.kind = status, kind


def as_stored(kind):
    if isinstance(kind, str):
        if kind.startswith(("unknown", "variant", "geo")):
            raise Refused(422, None, "data did not match any variant of untagged enum SchemaEnum")
        return kind
    if "fields" in kind:
        return kind | {"fields": list(map(_field, kind["fields"]))}
    return kind | {key: as_stored(kind[key]) for key in kind.keys() & {"element", "key", "value"}}


def _field(field):
    stored = field | {"type": as_stored(field["type"])}
    for key in field.keys() & {"initial-default", "write-default"}:
        try:
            stored[key] = _value(field[key], field["type"])
        except ValueError:
            del stored[key]
    return stored


def _value(value, kind):
    if value is None:
        return None
    if isinstance(kind, dict):
        if "fields" in kind:
            return dict.fromkeys(str(each["id"]) for each in kind["fields"]) | value
        return [_value(each, kind["element"]) for each in value] if "element" in kind else value
    if kind.startswith(("binary", "fixed")):
        raise Refused(500, None, "Service panicked")
    if kind.endswith("_ns"):
        raise ValueError(value)
    if kind in FORMATS:
        strptime(value, FORMATS[kind].replace("%S", "%S.%f" if "." in value else "%S"))
    return value
