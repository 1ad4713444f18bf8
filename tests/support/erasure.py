"""A history with a value to erase, and what stock PyIceberg reads of it."""

from pyiceberg.table import StaticTable

from storage.objects import open_store
from tests.support.cleanup import finish, loaded
from tests.support.estate import source
from tests.support.legacy import decide

# Short enough to be whole in a column's bounds, and each the greatest of its file.
SECRET, EARLIER = "zz-secret", "zz-earlier"
WHERE = f"tail = '{SECRET}'"
KEPT = [{"id": 1, "tail": "a"}, {"id": 3, "tail": "c"}]


def erase(estate, dataset, where=WHERE):
    return finish(decide(estate, "erase-rows", object=dataset.id, filter=where))


def write_history(estate, dataset):
    """Row 2 comes in the second write, and matches only from the third."""
    estate.append(dataset, KEPT[:1])
    estate.append(dataset, [{"id": 2, "tail": EARLIER}, KEPT[1]])
    estate.open(dataset).upsert(source([{"id": 2, "tail": SECRET}]))
    return dataset


def by_id(found):
    return sorted(found, key=lambda row: row["id"])


def stock(dataset):
    file, properties = loaded(dataset).metadata_location, open_store().file_io_properties()
    return StaticTable.from_metadata(file, properties)


def as_stock_reads(dataset):
    """The rows of each branch and tag. Every other snapshot is read too."""
    table = stock(dataset)
    found = {
        each.snapshot_id: by_id(table.scan(snapshot_id=each.snapshot_id).to_arrow().to_pylist())
        for each in table.snapshots()
    }
    return {name: found[ref.snapshot_id] for name, ref in table.refs().items()}
