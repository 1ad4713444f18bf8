"""The census's checks. To add one, write a function with `@check` in any module of this package."""

from importlib import import_module
from pkgutil import iter_modules

from governance.census.check import REGISTERED
from governance.models import Severity

for module in iter_modules(__path__, f"{__name__}."):
    import_module(module.name)

# By kind of finding. A census runs and lists them in this order, the most serious first.
CHECKS = {
    check.kind: check
    for check in sorted(REGISTERED, key=lambda check: Severity.worst_first(check.severity))
}


def title_of(kind: str) -> str:
    """What people call a kind of finding. One that this version does not know keeps its name."""
    return CHECKS[kind].title if kind in CHECKS else kind
