"""A request as plain values, and two ways to make a sound one unsound."""

import json
import re
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from urllib.parse import quote, unquote

import requests
from schemathesis.core import NOT_SET

JSON, FORM, MULTIPART = (
    "application/json",
    "application/x-www-form-urlencoded",
    "multipart/form-data",
)
GONE = object()

# The edges of what Python, PostgreSQL, Arrow and JSON each hold, which a schema does not know.
_TEXTS = ["", " ", "a\0b", "\ud800", "İ😀\u202e", "a\nb", "'\"%s{0}\\", "²", "9" * 5000]
_TEXTS += ["".join(chr(0x4E00 + n * n % 20_011) for n in range(3000))]  # Too long for an index.
_NUMBERS = [0, -1, 2**31, 2**63 - 1, 2**63, -(2**63) - 1, 10**30, 0.5, 1e308, "NaN"]
_INSTANTS = ["0001-01-01T00:00:00+01:00", "2999-01-01T00:00:00-23:59", "9999-12-31T23:59:59Z"]
_SHAPES = [GONE, None, True, 1, "a", [], {}, [None], [[]], {"a\0": {"\0": 1}}]


@dataclass(frozen=True)
class FuzzedRequest:
    path: dict = field(default_factory=dict)
    body: object = None
    query: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    media_type: str = JSON
    as_service: bool = False  # Else as the owner

    def request(self, method, url):
        path = {name: quote(_bytes(value), safe="") for name, value in self.path.items()}
        request = requests.Request(method, url.format_map(path), params=_pairs(self.query))
        for name, value in self.headers.items():
            if (text := _bytes(value).strip()) and b"\n" not in text and b"\r" not in text:
                request.headers[name] = text
        if self.media_type == MULTIPART and isinstance(self.body, dict):
            request.files = [
                (
                    _bytes(name).decode(errors="replace"),
                    ("f" if name == "file" else None, _bytes(v)),
                )
                for name, v in self.body.items()
            ]
        elif self.body is not None:
            is_form = self.media_type == FORM and isinstance(self.body, dict)
            is_raw = self.media_type != JSON or isinstance(self.body, bytes)
            request.headers["Content-Type"] = self.media_type
            encode = _pairs if is_form else _bytes if is_raw else _json
            request.data = encode(self.body)
        return request

    def spoilings(self, count, chance):
        """For each value in it, odd ones of its own type and as many of another."""
        parts = {name: getattr(self, name) for name in ("path", "query", "headers", "body")}
        bare = [("path",), ("query",), ("headers",), *([("body",)] if self.body is None else [])]
        return [
            (place, oddity)
            for place, value in _places(parts)
            if place not in bare
            for oddities in (_edges(value), _SHAPES)
            for oddity in chance.sample(oddities, min(count, len(oddities)))
        ]

    def spoiled(self, place, oddity):
        parts = within = deepcopy(asdict(self))
        *way, last = place
        for step in way:
            within = within[step]
        if oddity is not GONE:
            within[last] = oddity
        elif way and way != ["path"]:
            del within[last]
        return FuzzedRequest(**parts)

    def blended(self, case, chance):
        """Schemathesis's case, with enough of this one's real names to get past a 404."""
        path = {name: unquote(str(value)) for name, value in case.path_parameters.items()}
        kept = chance.choice([0, 0.5, 0.8])
        blend = replace(
            self,
            path=self.path if chance.random() < 0.9 else self.path | path,
            query=_blend(case.query, self.query, kept, chance),
            headers=dict(case.headers) if chance.random() < 0.3 else self.headers,
        )
        if case.body is NOT_SET:
            return blend
        body = _blend(case.body, self.body, kept, chance)
        return replace(blend, body=body, media_type=case.media_type)


def _blend(generated, sound, kept, chance):
    if isinstance(generated, dict) and isinstance(sound, dict):
        extra = {name: value for name, value in generated.items() if chance.random() >= kept}
        return extra | {
            name: _blend(generated[name], value, kept, chance) if name in generated else value
            for name, value in sound.items()
            if kept or name in generated
        }
    return sound if sound is not None and chance.random() < kept else generated


def _edges(value):
    if isinstance(value, str):
        return _INSTANTS if re.match(r"\d{4}-\d\d-\d\dT", value) else _TEXTS
    return _NUMBERS if type(value) in (int, float) else []


def _places(value, way=()):
    if isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*way, step), member
            yield from _places(member, (*way, step))


def _pairs(values):
    return [
        (_bytes(name), _bytes(each))
        for name, value in values.items()
        for each in (value if isinstance(value, list) else [value])
    ]


def _json(value):
    return json.dumps(value, default=repr).encode()


def _bytes(value):
    value = getattr(value, "data", value)  # Schemathesis wraps the bytes that it generates.
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    return value if isinstance(value, bytes) else _json(value)
