"""Sets and checks the limits on the size of an upload."""

from storage.errors import OverLimit
from storage.messages import _
from storage.rows.batches import BATCH_ROWS, MAX_UNPACKED_BYTES
from storage.rows.types import MAX_FIELDS

MIB = 2**20
MAX_FILE_BYTES = 1000 * MIB
MAX_ROWS = 100_000_000
MAX_CELL_LENGTH = MIB
MAX_RATIO = 200
RATIO_FREE_BYTES = 32 * MIB  # A small file may pack as well as it likes.
ROWS_AT_ONCE = BATCH_ROWS // 8


def check_packing(packed: int, unpacked: int) -> None:
    if unpacked > min(MAX_UNPACKED_BYTES, max(RATIO_FREE_BYTES, packed * MAX_RATIO)):
        why = _(
            "The file's {packed:,} bytes unpack to {unpacked:,}. The limit is {ratio} times its "
            "size, and {most} GiB. Split it, or save it as CSV."
        )
        most = MAX_UNPACKED_BYTES >> 30
        raise OverLimit(why.format(packed=packed, unpacked=unpacked, ratio=MAX_RATIO, most=most))


def check_extent(*, rows: int = 0, columns: int = 0) -> None:
    if rows > MAX_ROWS:
        why = _("An upload has at most {most:,} rows. Append the rest afterwards.")
        raise OverLimit(why.format(most=MAX_ROWS))
    if columns > MAX_FIELDS:
        why = _("A table takes at most {most:,} columns, not {columns:,}.")
        raise OverLimit(why.format(most=MAX_FIELDS, columns=columns))


def cell_too_long(place: str) -> OverLimit:
    why = _("{place} has a value of over {most:,} characters. Shorten it.")
    return OverLimit(why.format(place=place, most=MAX_CELL_LENGTH))
