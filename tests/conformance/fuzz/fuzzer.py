"""Sends an operation sound requests, Schemathesis's cases, and sound ones spoiled in one place."""

import os
from collections import Counter
from dataclasses import dataclass, field
from random import Random

import hypothesis
import schemathesis
from schemathesis.core.failures import FailureGroup

# FUZZ=5 sends five times as much, from another seed.
DEPTH = int(os.environ.get("FUZZ", "1"))
CASES = 8 * DEPTH  # that fit the document, and as many that do not


@dataclass
class Outcome:
    statuses: Counter = field(default_factory=Counter)
    faults: dict = field(default_factory=dict)  # The first request that showed each

    @property
    def successes(self):
        return sum(count for status, count in self.statuses.items() if status < 300)


class Fuzzer:
    def __init__(self, document, url, scene, checks):
        self.url, self.scene, self.checks = url, scene, checks
        self.schema = schemathesis.openapi.from_dict(document | {"servers": [{"url": url}]})
        self.schema.config.update(base_url=url)
        self.schema.config.generation.update(with_security_parameters=False)

    @property
    def operations(self):
        return {each.ok().label for each in self.schema.get_all_operations()}

    def fuzz(self, label, makers):
        """Each maker returns a sound request. One that changed something is made anew, so a drop
        or a birth has a target of its own, and nothing that another operation needs is lost."""
        method, path = label.split()
        operation, chance, outcome = self.schema[path][method], Random(f"{DEPTH}{label}"), Outcome()
        cases = _cases(operation)
        for number, make in enumerate(makers):
            sound = make(self.scene)
            changes = [lambda ask: ask]
            changes += [
                lambda ask, case=case: ask.blended(case, chance)
                for case in cases[number :: len(makers)]
            ]
            changes += [
                lambda ask, spoil=spoil: ask.spoiled(*spoil)
                for spoil in sound.spoilings(DEPTH, chance)
            ]
            for change in changes:
                sound = sound or make(self.scene)
                if self.send(operation, change(sound), outcome) and method in ("POST", "DELETE"):
                    sound = None
        return outcome

    def send(self, operation, ask, outcome):
        request = ask.request(operation.method.upper(), self.url + operation.path)
        response = self.scene.send(request, as_service=ask.as_service)
        outcome.statuses[response.status_code] += 1
        # The web server refuses a URL or a header that it cannot read, before Carbon sees it.
        if response.status_code in (400, 414, 431) and "X-Request-Id" not in response.headers:
            return False
        try:
            case = operation.Case(path_parameters=dict.fromkeys(ask.path, "_"))
            case.validate_response(response, checks=self.checks)
        except FailureGroup as group:
            why = "; ".join(f"{each.title} {each.message:.300}" for each in group.exceptions)
            outcome.faults.setdefault(why, f"{_brief(vars(ask))}\n{response.text:.300}")
        return response.ok


def _cases(operation):
    cases = []
    for mode in schemathesis.GenerationMode:

        @hypothesis.seed(DEPTH)
        @hypothesis.settings(
            max_examples=CASES,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
            database=None,
            deadline=None,
        )
        @hypothesis.given(operation.as_strategy(generation_mode=mode))
        def collect(case):
            cases.append(case)

        # Any text fits a path, so there must be something else to get wrong.
        if mode.is_positive or operation.body or operation.query:
            collect()
    return cases


def _brief(value):
    if isinstance(value, dict):
        return {name: _brief(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_brief(member) for member in value]
    return f"{value:.40}… ({len(value)})" if isinstance(value, str) and len(value) > 200 else value
