"""Where a paged read goes on: signed, and good only for the read that it came from."""

from dataclasses import astuple, dataclass

from django.core import signing

from governance.refusals import Invalid


@dataclass(frozen=True)
class Cursor:
    substrate: str
    native: bool
    # The Iceberg snapshot, or the last position that PostgreSQL had, at the first page.
    pin: int
    # When the latest transaction then was committed.
    since: str | None
    after: int
    # In Iceberg, `after` counts the rows that a filter passed. See `Selection.basis`.
    basis: str = ""

    def sign(self, *read: object) -> str:
        return signing.Signer(salt=_salt(read)).sign_object(astuple(self), compress=True)

    @classmethod
    def verify(cls, text: str, *read: object) -> "Cursor":
        try:
            return cls(*signing.Signer(salt=_salt(read)).unsign_object(text))
        except (signing.BadSignature, UnicodeError):
            raise Invalid(
                "This cursor is not from a read of this dataset with this port, these columns and "
                "this filter. Use `next` as it was given.",
                field="cursor",
            ) from None


def _salt(read: tuple[object, ...]) -> str:
    return f"door.v1.cursor:{read!a}"
