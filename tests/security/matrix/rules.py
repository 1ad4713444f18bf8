"""The words in which expectations.py says who may do what."""

import re
from dataclasses import dataclass, replace

# `member` and `foreign` have no role, and every privilege on the tenants east and west.
# Every request is aimed at something of east's.
CALLERS = ("anonymous", "foreign", "member", "viewer", "operator", "owner")

NOBODY = frozenset()
OWNER = frozenset({"owner"})
OPERATORS = OWNER | {"operator"}
ROLES = OPERATORS | {"viewer"}
MEMBER = frozenset({"member"})
DESCRIBERS = ROLES | MEMBER
KNOWN = DESCRIBERS | {"foreign"}

LOGIN = "sent to log in"


@dataclass(frozen=True)
class Rule:
    method: str
    path: str  # `{table}` is a thing in the scene, here and in the body.
    who: frozenset
    ok: object = 200
    body: object = None
    refused: object = 403  # For one who has a role, or is a member and may describe it.
    outside: object = 404
    anonymous: object = 401
    hidden: bool = False  # From members too.
    session: bool = False
    form: bool = False

    @property
    def route(self):
        return self.method, re.sub(r"{\w+}", "{}", self.path.partition("?")[0])

    def status_for(self, caller):
        if caller in self.who:
            return self.ok
        if caller == "anonymous":
            return self.anonymous
        outsider = caller == "foreign" or (caller == "member" and self.hidden)
        return self.outside if outsider else self.refused


def _under(root):
    def rules(request, who, ok=200, body=None, **more):
        method, path = request.split(" ")
        return [Rule(method, root + path, who, ok, body, **more)]

    return rules


bearer, api, iceberg_rest = _under(""), _under("/api/v1"), _under("/iceberg/v1")


def browser(path, *, get=(ROLES, 200), post=(NOBODY, None), body=None, refused=403, **others):
    """Closed to those with no role. A view in Django takes any method, so two are tried."""
    closed = 404 if "{" in path.partition("?")[0] else 403
    roleless = {"outside": closed, "anonymous": LOGIN, "hidden": True, "session": True} | others
    return [
        Rule("GET", path, *get, **roleless),
        Rule("POST", path, *post, body, refused, form=True, **roleless),
    ]


def page(path, ok=200):
    """Only shows. A POST is answered like a GET, and must change nothing."""
    return browser(path, get=(ROLES, ok), refused=ok)


def button(path, who, body=None, ok=302):
    return browser(path, get=(ROLES, 405), post=(who, ok), body=body)


def form(path, who, body, ok=302, refused=200):
    """One who is refused is shown the form again, with the reason."""
    return browser(path, post=(who, ok), body=body, refused=refused)


def without_role(rules, see=KNOWN, outside=404, hidden=False):
    """Opens a route to people with no role. One who is not of its tenant gets `outside`."""
    get, post = (replace(rule, outside=outside, hidden=hidden) for rule in rules)
    return [replace(get, who=see), post]


def public(path, get=200, post=405):
    answers = zip(page(path), (get, post), strict=True)
    return [
        replace(rule, who=NOBODY, **dict.fromkeys(("refused", "outside", "anonymous"), status))
        for rule, status in answers
    ]
