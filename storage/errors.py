"""The errors of the catalog and the bucket. Messages name the cause and never hold a secret."""

from typing import Self

from storage.messages import _, join


class StorageError(Exception):
    plane = "bucket"  # Where it went wrong. A catalog sets its own name on what it answers.


class Unavailable(StorageError):
    """A plane did not answer, and nothing was changed."""

    plane = "storage"


class StoreUnavailable(Unavailable):
    plane = "bucket"


class StoreRefused(StoreUnavailable):
    """The store answered, but not to this key or for this bucket. Trying again will not help."""


class CatalogUnavailable(Unavailable):
    plane = "catalog"


class NotFound(StorageError):
    pass


class NoSuchObject(NotFound):
    pass


class NoSuchWarehouse(NotFound):
    """The warehouse is absent, or the caller has no grant on it: a catalog does not say which."""

    plane = "catalog"

    @classmethod
    def named(cls, warehouse: object) -> Self:
        why = _("Warehouse {warehouse} does not exist, or is not granted")
        return cls(why.format(warehouse=warehouse))


class NoSuchTable(NotFound):
    plane = "catalog"

    @classmethod
    def named(cls, ref: object) -> Self:
        return cls(_("Table does not exist: {ref}").format(ref=ref))

    @classmethod
    def to_restore(cls, ref: object) -> Self:
        return cls(_("No dropped table {ref} can be restored").format(ref=ref))


class AlreadyExists(StorageError):
    @classmethod
    def named(cls, ref: object) -> Self:
        return cls(_("Table already exists: {ref}").format(ref=ref))

    @classmethod
    def at(cls, location: str) -> Self:
        why = _("The location {location} overlaps that of another table")
        return cls(why.format(location=location))


class NotPermitted(StorageError):
    """Only the catalog's administrator may do this."""

    plane = "catalog"


class BadRequest(StorageError):
    """The request can never succeed as it stands."""


class OverLimit(BadRequest):
    """The input is larger than a stated limit."""


class Unsupported(BadRequest):
    """This kind of catalog cannot do it."""


class ProtectedTable(BadRequest):
    """The catalog protects the table against deletion."""

    plane = "catalog"


class BadValue(BadRequest):
    """A value does not fit its column. Rows count from 1."""

    def __init__(self, problem: str, *, row: int | None = None, column: str | None = None) -> None:
        self.problem, self.row, self.column = problem, row, column
        place = [_("row {row}").format(row=row)] if row is not None else []
        place += [_("column {column!r}").format(column=column)] if column is not None else []
        super().__init__(join(", ", place) + ": " + problem if place else problem)

    def in_row(self, row: int) -> "BadValue":
        return BadValue(self.problem, row=row, column=self.column)

    def inside(self, name: str) -> "BadValue":
        """Puts the name of the enclosing field before the column's."""
        return BadValue(self.problem, column=f"{name}.{self.column}" if self.column else name)


class CommitConflict(StorageError):
    """A requirement failed or another commit won. Nothing was changed."""


class CommitUnknown(StorageError):
    """The commit may have landed, so its files must be kept."""
