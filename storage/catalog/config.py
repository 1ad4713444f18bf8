"""Which upstream catalog to use, and how to reach it. Needs neither Django nor a database."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Self
from urllib.parse import urlsplit
from uuid import UUID, uuid5

from storage.catalog import names
from storage.catalog.interface import Warehouse
from storage.errors import BadRequest
from storage.messages import _

BUILTIN, REST, LAKEKEEPER = KINDS = ("builtin", "rest", "lakekeeper")

_WAREHOUSE_IDS = UUID("6f0b4c0e-52d7-4a56-9f0e-0c6b1d3f7a21")


class Misconfigured(BadRequest, ValueError):
    """The catalog's settings are wrong. It is a `ValueError`, as for any other setting."""


@dataclass(frozen=True)
class Login:
    """A static token, or OAuth client credentials as `id:secret`. With neither, anonymous."""

    token: str = field(default="", repr=False)
    credential: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if self.token and self.credential:
            raise BadRequest(_("Give the catalog a token or a credential, not both"))
        if self.credential and ":" not in self.credential:
            raise BadRequest(_("The catalog's credential must have the form id:secret"))
        if not (self.token.isascii() and self.token.isprintable()):
            raise BadRequest(_("The catalog's token must be one line of ASCII"))


@dataclass(frozen=True)
class Upstream:
    url: str  # What comes before `/v1/config`.
    kind: str = REST
    login: Login = Login()
    admin_login: Login | None = None  # None: the same login.
    token_url: str = ""  # Empty: the catalog's own `/v1/oauth/tokens`.
    scope: str = "catalog"
    seconds: float = 10  # To wait for an answer.
    # Iceberg REST has no route that lists warehouses. Lakekeeper has, and ignores these.
    warehouses: tuple[Warehouse, ...] = ()
    # The rest is Lakekeeper's alone. It knows Carbon's `identity` as the `user` behind `login`.
    identity: str = "carbon"
    user: str = ""
    project: str = ""
    storage_key: str = field(default="", repr=False)  # For new warehouses.

    def __post_init__(self) -> None:
        if self.kind not in (REST, LAKEKEEPER):
            why = _("A catalog is one of {kinds}, not {kind!r}")
            raise BadRequest(why.format(kinds=", ".join(KINDS), kind=self.kind))
        _check_url(self.url, _("The catalog's URL"))
        if self.token_url:
            _check_url(self.token_url, _("The catalog's token URL"))
        if not 0 < self.seconds <= 600:
            raise BadRequest(_("The catalog's time-out must be above 0 and at most 600 seconds"))
        if self.storage_key and ":" not in self.storage_key:
            raise BadRequest(_("The key for new warehouses must have the form id:secret"))
        if self.kind == LAKEKEEPER and self.user and "~" not in self.user:
            raise BadRequest(_("Lakekeeper's id for a user has the form provider~subject"))
        if self.kind == REST and not self.warehouses:
            why = _("Iceberg REST cannot list warehouses, so name them: name=key/prefix/")
            raise BadRequest(why)
        for first, second in combinations(self.warehouses, 2):
            if first.id == second.id or names.clash(first.name, first.key_prefix, second):
                why = _("The warehouses {first} and {second} overlap")
                raise BadRequest(why.format(first=first.name, second=second.name))

    @classmethod
    def from_environment(cls, environment: Mapping[str, str], name: str) -> Self | None:
        """Reads the variables `name`, `name_URL` and so on. None is the built-in catalog."""

        def read(suffix: str) -> str:
            return environment.get(f"{name}_{suffix}", "").strip()

        kind = environment.get(name) or (REST if read("URL") else BUILTIN)
        if kind == BUILTIN:
            return None
        try:
            admin = Login(read("ADMIN_TOKEN"), read("ADMIN_CREDENTIAL"))
            return cls(
                url=read("URL"),
                kind=kind,
                login=Login(read("TOKEN"), read("CREDENTIAL")),
                admin_login=admin if admin != Login() else None,
                token_url=read("TOKEN_URL"),
                scope=read("SCOPE") or cls.scope,
                seconds=float(read("SECONDS") or cls.seconds),
                warehouses=parse_warehouses(read("WAREHOUSES")),
                project=read("PROJECT"),
                user=read("USER"),
                storage_key=read("STORAGE_KEY"),
            )
        except (BadRequest, ValueError) as error:
            why = _("{error}. Fix the {name} settings: see docs/reference/upstream-catalogs.md")
            raise Misconfigured(why.format(error=error, name=name)) from None


def catalogs_in(environment: Mapping[str, str]) -> tuple[Upstream | None, ...]:
    """The catalog, and then the other one if tables are being re-registered."""
    first = Upstream.from_environment(environment, "CARBON_CATALOG")
    if not (environment.get("CARBON_OTHER_CATALOG") or environment.get("CARBON_OTHER_CATALOG_URL")):
        return (first,)
    other = Upstream.from_environment(environment, "CARBON_OTHER_CATALOG")
    if (first and (first.url, first.project)) == (other and (other.url, other.project)):
        raise Misconfigured(_("CARBON_OTHER_CATALOG names the same catalog as CARBON_CATALOG"))
    return first, other


def named_warehouse(name: str, key_prefix: str) -> Warehouse:
    """Derives a warehouse's id from its name, so that every process agrees on it."""
    return Warehouse(uuid5(_WAREHOUSE_IDS, name), name, key_prefix)


def parse_warehouses(text: str) -> tuple[Warehouse, ...]:
    """Parses a comma-separated list of `name=key/prefix/`, each with an optional `@<UUID>`."""
    found = []
    for entry in filter(None, map(str.strip, text.split(","))):
        name, __, rest = entry.partition("=")
        prefix, __, given_id = rest.partition("@")
        names.check_name(name, _("A warehouse's name"))
        names.check_prefix(prefix)
        named = named_warehouse(name, prefix)
        found.append(Warehouse(UUID(given_id), name, prefix) if given_id else named)
    return tuple(found)


def _check_url(url: str, subject: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        why = _("{subject} must start with http:// or https://, and hold no password")
        raise BadRequest(why.format(subject=subject))
