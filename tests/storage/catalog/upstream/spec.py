"""Holds requests and answers against a published OpenAPI document."""

import os
import re
from functools import cache
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

REFERENCE = Path(__file__).parents[5] / "shared" / "reference"


class Spec:
    def __init__(self, document):
        self.document = document
        # Iceberg's says that a default is of exactly one type, and nearly every value fits several.
        document["components"]["schemas"]["PrimitiveTypeValue"] = {}
        # Fewest parameters first, so that a literal segment wins.
        self.paths = sorted(document["paths"], key=lambda path: path.count("{"))

    def request_faults(self, method, path, query, body, *, beyond=()):
        """`beyond` are query parameters that the server adds to the spec."""
        if not (found := self._operation(method, path)):
            return [f"{method} {path} is not in the spec"]
        item, operation = found
        declared = map(self._resolved, item.get("parameters", []) + operation.get("parameters", []))
        schemas = {each["name"]: each["schema"] for each in declared if each["in"] == "query"}
        faults = [f"{path} takes no {name}" for name in query.keys() - schemas.keys() - {*beyond}]
        for name in query.keys() & schemas.keys():
            faults += self._faults(
                _typed(query[name], self._resolved(schemas[name])), schemas[name]
            )
        if content := self._resolved(operation.get("requestBody", {})).get("content"):
            return faults + self._faults(body, content["application/json"]["schema"])
        return faults + ([] if body is None else [f"{path} takes no body"])

    def answer_faults(self, method, path, status, body):
        answers = self._operation(method, path)[1]["responses"]
        answer = (
            answers.get(str(status)) or answers.get(status) or answers.get(f"{status // 100}XX")
        )
        if answer is None:
            return [f"{method} {path} never answers {status}"]
        if content := self._resolved(answer).get("content"):
            return self._faults(body, content["application/json"]["schema"])
        return [] if body is None else [f"{method} {path} answers with no body"]

    def _operation(self, method, path):
        for template in self.paths:
            item = self.document["paths"][template]
            if method.lower() in item and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path):
                return item, item[method.lower()]
        return None

    def _resolved(self, node):
        if "$ref" not in node:
            return node
        _, _, kind, name = node["$ref"].split("/")
        return self.document["components"][kind][name]

    def _faults(self, value, schema):
        validator = Draft202012Validator(
            schema | {"components": self.document["components"]},
            format_checker=Draft202012Validator.FORMAT_CHECKER,
        )
        return [f"{e.json_path}: {e.message[:300]}" for e in validator.iter_errors(value)]


def _typed(values, schema):
    kind = str(schema.get("type"))
    if "array" in kind:
        return values
    [text] = values
    if "boolean" in kind:
        return {"true": True, "false": False}.get(text, text)
    return int(text) if "integer" in kind else text


@cache
def published(name):
    if not (REFERENCE / name).is_file():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"The spec {name} is not in {REFERENCE}")
    return Spec(yaml.load((REFERENCE / name).read_text(), yaml.CSafeLoader))
