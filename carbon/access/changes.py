"""Works out the changes that would make a running Carbon as a file says, in a safe order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, partial
from urllib.parse import quote

from carbon.access.client import Client, Json, Live, Refused
from carbon.access.facts import (
    CATALOG,
    COLUMN,
    DATASET,
    SCHEMA,
    Grant,
    Member,
    Place,
    Policy,
    Principal,
    Tag,
    named,
)
from carbon.access.reading import AccessFile, Mistake, hint, refuse

ADD, CHANGE, REMOVE = "+", "~", "-"
READING = ("TABLE_READ_DATA", "TABLE_WRITE_DATA")


class State(Enum):
    """Each value is how the summary counts it."""

    TO_MAKE = "to make"
    MADE = "made"
    WAITING = "waiting for an owner"
    HELD = "held back until a policy is in force"
    KEPT = "to remove with --prune"
    BLOCKED = "that apply cannot make"
    REFUSED = "refused"
    # These two are no difference, unless --strict is given.
    ABSENT = "on datasets that do not exist"
    UNMANAGED = "left alone"


@dataclass(frozen=True)
class Change:
    sign: str
    what: str
    line: int | None = None
    request: Callable[[], object] | None = None
    # Its kind and params. It is filed if there is no request, or if that needs a decision.
    decision: tuple[str, Json] | None = None
    state: State = State.TO_MAKE
    note: str = ""
    # By tenant and name: the policy that it sets, or those that it is held back for.
    policies: tuple[tuple[str, str], ...] = ()

    def as_(self, state: State, note: str = "") -> "Change":
        return replace(self, state=state, note=note)


@dataclass
class Planner:
    """Its requests keep `live` up to date, for the requests that follow them."""

    file: AccessFile
    live: Live
    client: Client
    prune: bool

    def changes(self) -> list[Change]:
        """Members come before policies, which makes joining no decision; tags before grants."""
        self._check_names()
        steps = (self._principals, self._tenants, self._places, self._tags)
        made = [
            each
            for step in (*steps, self._members, self._policies, self._grants)
            for each in step()
        ]
        removals = [each if self.prune else each.as_(State.KEPT) for each in self._removals()]
        return [self._unless_filed(each) for each in (*made, *removals, *self._unmanaged())]

    def _check_names(self) -> None:
        known, mistakes = self.live.principals | self.file.principals, []
        for name, value in self.file.mentions.items():
            if name not in known:
                advice = hint(name, known) or "Add it under principals."
                mistakes.append(Mistake(value, f"There is no principal {name!r:.160}. {advice}"))
        for group, name in sorted(self.file.members):
            if name in known and known[name].kind == "group":
                problem = f"Groups do not nest, and {name} is a member of {group}."
                mistakes.append(Mistake(self.file.mentions[group], problem))
        refuse(self.file.name, mistakes)

    def _unless_filed(self, change: Change) -> Change:
        if change.decision and change.state in (State.TO_MAKE, State.KEPT):
            kind, params = change.decision
            for each in self.live.open_decisions:
                if each["kind"] == kind and all(each["params"].get(k) == params[k] for k in params):
                    return change.as_(State.WAITING, f"decision {each['id']} is {each['state']}")
        return change

    def _principals(self) -> Iterator[Change]:
        for name, wanted in sorted(self.file.principals.items()):
            line, held = self.file.lines[name], self.live.principals.get(name)
            if held is None:
                held = Principal(wanted.kind, "" if wanted.role == "owner" else wanted.role)
                body = {"name": name, "kind": held.kind, "role": held.role}
                what = f"{held.kind} {name}" + (f", {held.role}" if held.role else "")
                yield Change(ADD, what, line, partial(self._create_principal, body))
            if held.kind != wanted.kind:
                change = Change(CHANGE, f"{name} from a {held.kind} to a {wanted.kind}", line)
                yield change.as_(State.BLOCKED, "a principal's kind never changes")
                continue
            if wanted.role and wanted.role != held.role:
                yield self._role(CHANGE, name, held.role, wanted.role)
            if wanted.active != held.active:
                request = partial(self._change_principal, name, is_active=wanted.active)
                yield Change(
                    CHANGE, f"{'re' if wanted.active else 'de'}activate {name}", line, request
                )

    def _role(self, sign: str, name: str, held: str, wanted: str) -> Change:
        what = f"role of {name} from {held or 'none'} to {wanted or 'none'}"
        change = Change(sign, what, self.file.lines[name])
        if "owner" in (held, wanted):
            return replace(
                change, decision=("set-role", {"person": name, "role": wanted or "none"})
            )
        return replace(change, request=partial(self._change_principal, name, role=wanted))

    def _tenants(self) -> Iterator[Change]:
        for slug, (name, dedicated) in sorted(self.file.tenants.items()):
            line, held = self.file.lines[slug,], self.live.tenants.get(slug)
            if held is None:
                body = {
                    "slug": slug,
                    "name": name or slug,
                    "dedicated_storage": dedicated is not False,
                }
                yield Change(
                    ADD, f"tenant {slug}", line, partial(self._create, (slug,), "/tenants", body)
                )
                continue
            if name not in (None, held.name):
                change = Change(CHANGE, f"name of {slug} from {held.name!r} to {name!r}", line)
                yield change.as_(State.BLOCKED, "Carbon does not rename a tenant")
            if dedicated not in (None, held.dedicated_storage):
                change = Change(
                    CHANGE, f"dedicated storage of {slug} to {str(dedicated).lower()}", line
                )
                kind = "dedicate-storage" if dedicated else "share-storage"
                yield replace(change, decision=(kind, {"workspace": slug}))

    def _places(self) -> Iterator[Change]:
        """Creates the catalogs and schemas that hold something of the file's."""
        for place in sorted(self.file.places().difference(self.live.ids)):
            slug, *names = place
            is_made_with_tenant = (
                slug not in self.live.tenants and ["main", "default"][: len(names)] == names
            )
            if len(place) in (CATALOG, SCHEMA) and not is_made_with_tenant:
                kind = "catalog" if len(place) == CATALOG else "schema"
                body = {"workspace": slug, "catalog": names[0], "name": names[-1]}
                body = {key: body[key] for key in body if key != kind}
                request = partial(self._create, place, f"/{kind}s", body)
                yield Change(ADD, f"{kind} {named(place)}", self.file.lines.get(place), request)

    def _tags(self) -> Iterator[Change]:
        for tag in sorted(self.file.tags - self.live.tags):
            request = partial(self._retag, tag, present=True)
            yield self._on(tag.place, Change(ADD, _tag(tag), self.file.lines[tag], request))

    def _members(self) -> Iterator[Change]:
        for member in sorted(self.file.members - self.live.members):
            change = Change(ADD, _member(member), self.file.lines[member])
            if any(member.group in each.exempt for each in self.live.policies.values()):
                change = replace(change, decision=("join-group", member._asdict()))
            else:
                change = replace(change, request=partial(self._regroup, member, present=True))
            its = (
                each
                for each in self.file.grants | self.live.grants
                if each.principal == member.group
            )
            yield self._held_back(
                change, [each._replace(principal=member.principal) for each in its]
            )

    def _policies(self) -> Iterator[Change]:
        for (slug, name), policy in self._policies_to_set.items():
            terms = policy._asdict()
            params = {key: terms[key] or None for key in ("tag", "column", "mask", "filter")}
            params |= {"workspace": slug, "name": name, "except": list(policy.exempt)}
            params["object"] = self.live.ids.get(policy.dataset)
            held = self.live.policies.get((slug, name))
            what = f"policy {slug} › {name}: {_terms(policy)}"
            change = Change(
                CHANGE if held else ADD,
                what + (f" (was {_terms(held)})" if held else ""),
                self.file.lines[name, policy],
                decision=("set-policy", params),
                policies=((slug, name),),
            )
            place = (*policy.dataset, policy.column) if policy.column else policy.dataset
            change = self._on(place, change) if policy.dataset else change
            yield change.as_(State.BLOCKED, change.note) if held and change.note else change

    @cached_property
    def _policies_to_set(self) -> dict[tuple[str, str], Policy]:
        wanted = sorted(self.file.policies.items())
        return {key: policy for key, policy in wanted if policy != self.live.policies.get(key)}

    def _grants(self) -> Iterator[Change]:
        for grant in sorted(self.file.grants - self.live.grants):
            body = dict(
                zip(("workspace", "catalog", "schema", "object"), grant.place, strict=False)
            )
            body |= {"principal": grant.principal, "privilege": grant.privilege}
            request = partial(self.client.send, "POST", "/grants", body)
            change = Change(ADD, _grant(grant), self.file.lines[grant], request)
            yield self._on(grant.place, self._held_back(change, [grant]))

    def _held_back(self, change: Change, grants: list[Grant]) -> Change:
        """Holds back what would show somebody rows before a policy that binds them is in force."""
        awaited = []
        for (slug, name), policy in self._policies_to_set.items():
            has_rows = (
                policy.dataset in self.live.ids if policy.dataset else slug in self._with_datasets
            )
            for place, principal, privilege in grants if has_rows else ():
                reaches = policy.dataset[: len(place)] == place or self._may_reach(
                    place, slug, policy
                )
                is_exempt = principal in policy.exempt or any(
                    Member(group, principal) in self.file.members for group in policy.exempt
                )
                if privilege in READING and reaches and not is_exempt:
                    awaited.append((slug, name))
        return replace(change, state=State.HELD, policies=tuple(awaited)) if awaited else change

    def _may_reach(self, place: Place, slug: str, policy: Policy) -> bool:
        """A tag may be anywhere in the tenant, and a schema's grant reaches the nested ones."""
        if policy.tag:
            return place[0] == slug
        return len(place) == SCHEMA and named(policy.dataset).startswith(named(place) + ".")

    @cached_property
    def _with_datasets(self) -> set[str]:
        return {place[0] for place in self.live.ids if len(place) == DATASET}

    def _on(self, place: Place, change: Change) -> Change:
        """Says so, if the change is on a dataset or a column that is not there."""
        dataset = place[:DATASET]
        if any(place[:length] in self.live.shared for length in (CATALOG, SCHEMA, DATASET)):
            return change.as_(State.BLOCKED, "several have that name; rename all but one")
        if len(place) >= DATASET and dataset not in self.live.ids:
            return change.as_(
                State.ABSENT, f"there is no such dataset. {self._hint(dataset)}".strip()
            )
        if len(place) == COLUMN and place not in self.live.columns:
            return change.as_(
                State.BLOCKED, f"there is no such column. {self._hint(place)}".strip()
            )
        return change

    def _hint(self, place: Place) -> str:
        return hint(place[-1], self._names_in.get(place[:-1], ()))

    @cached_property
    def _names_in(self) -> dict[Place, list[str]]:
        names: dict[Place, list[str]] = {}
        for place in (*self.live.ids, *self.live.columns):
            names.setdefault(place[:-1], []).append(place[-1])
        return names

    def _removals(self) -> Iterator[Change]:
        """What Carbon has beyond the file, in the tenants and groups that the file names."""
        file, live = self.file, self.live
        for grant in sorted(live.grants - file.grants):
            if grant.place[0] in file.tenants:
                request = partial(self.client.send, "DELETE", f"/grants/{live.grant_ids[grant]}")
                yield Change(REMOVE, _grant(grant), request=request)
        for member in sorted(live.members - file.members):
            if member.group in file.principals:
                yield Change(
                    REMOVE, _member(member), request=partial(self._regroup, member, present=False)
                )
        for name, held in sorted(live.principals.items()):
            if name in file.principals:
                if held.role and not file.principals[name].role:
                    yield self._role(REMOVE, name, held.role, "")
            elif file.lists_principals and held.active and held.role != "owner":
                request = partial(self._change_principal, name, is_active=False)
                yield Change(REMOVE, f"{held.kind} {name}, by deactivating it", request=request)
        for tag in sorted(live.tags - file.tags):
            if tag.place[0] in file.tenants:
                params: Json = {"tag": tag.name, "column": next(iter(tag.place[DATASET:]), None)}
                if len(tag.place) == SCHEMA:
                    params |= zip(("workspace", "catalog", "schema_name"), tag.place, strict=True)
                else:
                    params["object"] = live.ids[tag.place[:DATASET]]
                request = partial(self._retag, tag, present=False)
                yield Change(REMOVE, _tag(tag), request=request, decision=("remove-tag", params))
        for slug, name in sorted(live.policies.keys() - file.policies.keys()):
            if slug in file.tenants:
                params = {"workspace": slug, "name": name, "object": None}
                yield Change(REMOVE, f"policy {slug} › {name}", decision=("remove-policy", params))

    def _unmanaged(self) -> Iterator[Change]:
        """A file never removes a tenant, nor an owner whom it does not name."""
        others = [
            f"tenant {slug}" for slug in sorted(self.live.tenants.keys() - self.file.tenants.keys())
        ]
        for name, held in sorted(self.live.principals.items()):
            if (
                self.file.lists_principals
                and held.role == "owner"
                and name not in self.file.principals
            ):
                others.append(f"owner {name}")
        return (Change(REMOVE, what).as_(State.UNMANAGED, "not in the file") for what in others)

    def _create(self, place: Place, path: str, body: Json) -> None:
        self.live.ids[place] = self.client.send("POST", path, body)["id"]

    def _create_principal(self, body: Json) -> None:
        self.live.principal_ids[body["name"]] = self.client.send("POST", "/principals", body)["id"]

    def _change_principal(self, name: str, **body: object) -> None:
        if name not in self.live.principal_ids:
            raise Refused({"code": "not-found", "detail": f"{name} could not be created."})
        self.client.send("PATCH", f"/principals/{self.live.principal_ids[name]}", body)

    def _regroup(self, member: Member, *, present: bool) -> None:
        members = self.live.members | {member} if present else self.live.members - {member}
        groups = sorted(group for group, name in members if name == member.principal)
        self._change_principal(member.principal, groups=groups)
        self.live.members = members

    def _retag(self, tag: Tag, *, present: bool) -> None:
        """Reads the place's tags afresh, so that one which somebody has just added stays."""
        place = tag.place
        if len(place) == SCHEMA:
            [held] = self.client.every(
                "/schemas", workspace=place[0], catalog=place[1], name=place[2]
            )
            path = f"/schemas/{held['id']}"
        else:
            held = self.client.send("GET", path := f"/objects/{self.live.ids[place[:DATASET]]}")
        if len(place) == COLUMN:
            held = next((each for each in held["columns"] if each["name"] == place[-1]), {})
            path += f"/columns/{quote(place[-1], safe='')}"
        others = set(held.get("tags", ())) - {tag.name}
        self.client.send(
            "PATCH", path, {"tags": sorted(others | {tag.name} if present else others)}
        )


def _grant(grant: Grant) -> str:
    return f"grant {grant.privilege} on {named(grant.place)} to {grant.principal}"


def _tag(tag: Tag) -> str:
    return f"tag {tag.name} on {named(tag.place)}"


def _member(member: Member) -> str:
    return f"member {member.principal} of {member.group}"


def _terms(policy: Policy) -> str:
    terms = {
        "tag": policy.tag,
        "dataset": named(policy.dataset[1:]),
        "column": policy.column,
        "mask": policy.mask,
        "filter": policy.filter,
        "except": " ".join(policy.exempt),
    }
    return ", ".join(f"{name} {value}" for name, value in terms.items() if value)
