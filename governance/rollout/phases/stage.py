from abc import ABC, abstractmethod
from typing import Any, ClassVar

from governance.census.planes import Planes
from governance.decisions.plan import Guard, Preview
from governance.models import Decision, Phase, Principal


class Stage(ABC):
    """What it takes, and what it does, to enter one phase or to go back from it."""

    phase: ClassVar[Phase]
    title: ClassVar[str]
    summary: ClassVar[str]

    @abstractmethod
    def guards(self, planes: Planes) -> list[Guard]: ...

    def glance(self, planes: Planes) -> list[Guard]:
        """The guards for a page, which may give the latest census's word where they are slow."""
        return self.guards(planes)

    def preview(self, planes: Planes) -> Preview:
        return Preview(summary=self.summary)

    def enter(self, decision: Decision, actor: Principal) -> dict[str, Any] | None:
        return None

    def guards_back(self, planes: Planes) -> list[Guard]:
        return []

    @abstractmethod
    def preview_back(self, planes: Planes) -> Preview: ...

    def leave(self, decision: Decision, actor: Principal) -> dict[str, Any] | None:
        return None
