"""Compiles the translations whenever Carbon is built, so that nobody needs GNU gettext."""

from io import BytesIO
from pathlib import Path
from typing import Any

from babel.messages.mofile import write_mo
from babel.messages.pofile import PoFileError, read_po
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Translations(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for source in sorted(Path(self.root).glob("governance/locale/*/*/*.po")):
            try:
                compiled = compile_catalogue(source)
            except (PoFileError, ValueError) as error:
                if version != "editable":
                    raise ValueError(f"{source} cannot be compiled: {error}") from error
                # A checkout still runs, and `make check` names the fault.
                self.app.display_warning(f"{source} was not compiled: {error}")
            else:
                build_data["artifacts"].append(compiled.relative_to(self.root).as_posix())


def compile_catalogue(source: Path) -> Path:
    compiled, target = BytesIO(), source.with_suffix(".mo")
    write_mo(compiled, read_po(BytesIO(source.read_bytes()), abort_invalid=True))
    target.write_bytes(compiled.getvalue())
    return target
