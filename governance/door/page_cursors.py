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
    # In Iceberg, `after` counts the rows that a filter passed. See `Selection.filter_digest`.
    filter_digest: str = ""

    def sign(self, scope: tuple[object, ...]) -> str:
        return signing.Signer(salt=_salt(scope)).sign_object(astuple(self), compress=True)

    @classmethod
    def verify(cls, text: str, scope: tuple[object, ...]) -> "Cursor":
        try:
            return cls(*signing.Signer(salt=_salt(scope)).unsign_object(text))
        except (signing.BadSignature, UnicodeError):
            raise Invalid(
                _(
                    "This cursor is not from a read of this dataset with this port, these columns "
                    "and this filter. Use `next` as it was given."
                ),
                field="cursor",
            ) from None


def expired(why: str) -> CursorExpired:
    return CursorExpired(
        _("This read cannot go on: since its first page, {why}. Start it again.").format(why=why)
    )


def _salt(scope: tuple[object, ...]) -> str:
    return f"door.v1.cursor:{scope!a}"
