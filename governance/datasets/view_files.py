"""Keeps a view's Iceberg metadata in the index, and copies it to the bucket afterwards."""

import logging
from functools import partial
from uuid import UUID, uuid4

from django.db import transaction

from governance.models import Dataset, ViewMetadata
from storage.catalog import Json, metadata
from storage.errors import StorageError
from storage.objects import open_store

logger = logging.getLogger(__name__)


def save_view(dataset: Dataset, document: Json, previous: str | None = None) -> ViewMetadata:
    view = ViewMetadata(
        dataset=dataset,
        location=document["location"],
        metadata_location=metadata.next_file(document, previous, uuid4()),
        text=metadata.dump(document),
    )
    view.save()
    transaction.on_commit(partial(_file, dataset.id), robust=True)
    return view


def sweep_view_files() -> None:
    for dataset_id in ViewMetadata.objects.filter(filed=False).values_list("pk", flat=True):
        _file(dataset_id)


@transaction.atomic
def _file(dataset_id: UUID) -> None:
    unfiled = ViewMetadata.objects.filter(dataset=dataset_id, filed=False)
    if view := unfiled.select_for_update().first():
        file = view.metadata_location
        try:
            open_store().put(file, metadata.encode_file(view.text, file))
        except StorageError as error:
            logger.warning("A view's metadata file is left to the next sweep: %s", error)
        else:
            unfiled.update(filed=True)
