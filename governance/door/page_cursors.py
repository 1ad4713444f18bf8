"""Signs and checks the `next` token of a paged read, which is good only for the same read."""

from dataclasses import astuple, dataclass

from django.core import signing

from governance.refusals import CursorExpired, Invalid
from storage.messages import _


@dataclass(frozen=True)
class Cursor:
    substrate: str
    native: bool
    # The Iceberg snapshot, or the last position that PostgreSQL had, at the first page.
    pin: int
    # When the latest transaction then was committed.
    since: str | None
    after: int
    # In Iceberg, `after` counts the rows of the files that a filter may match.
    # See `Selection.filter_digest`.
    filter_digest: str = ""

    def sign(self, scope: tuple[object, ...]) -> str:
        return _signer(scope).sign_object(astuple(self), compress=True)

    @classmethod
    def verify(cls, text: str, scope: tuple[object, ...]) -> "Cursor":
        try:
            return cls(*_signer(scope).unsign_object(text))
        except (signing.BadSignature, UnicodeError):
            why = _(
                "This cursor is not from a read of this dataset with this port, these columns and "
                "this filter. Use `next` as it was given."
            )
            raise Invalid(why, field="cursor") from None


def expired(change: str) -> CursorExpired:
    why = _("This read cannot go on: since its first page, {change}. Start it again.")
    return CursorExpired(why.format(change=change))


def _signer(scope: tuple[object, ...]) -> signing.Signer:
    return signing.Signer(salt=f"door.v1.cursor:{scope!a}")
