"""The photos that a run was made from, found again in its source."""

import copy
import threading
from dataclasses import replace
from typing import Any

from lsegment.datasets.base import DatasetSettings
from lsegment.datasets.index import ImageId, Record
from lsegment.datasets.registry import open_dataset
from lsegment.errors import InputError
from lsegment.storage import files
from lsegment.storage.scratch import Scratch

_MOVED = "if the photos have moved, give --source or --images"


class Photos:
    def __init__(self, manifest: dict[str, Any], source: str | None, images: str | None, skip: str) -> None:
        """`source` and `images` replace the run's own."""
        settings = DatasetSettings(**manifest["recipe"]["dataset"] | ({"images": images} if images else {}))
        try:
            self._dataset, index = open_dataset(source or manifest["source"], settings, [skip])
        except InputError as error:
            raise InputError(f"{error}; {_MOVED}") from error
        self._records, self._readers = Scratch(), threading.local()
        self._records.update(
            (str(record.image_id), vars(replace(record, truth="[]"))) for record in index.records()
        )

    def record(self, image_id: ImageId, file_name: str) -> Record:
        """On the thread that built this."""
        if (fields := self._records.get(str(image_id))) is None:
            raise InputError(f"{self._dataset.path}: no longer has {file_name}; {_MOVED}")
        return Record(**fields)

    def read(self, record: Record, digest: str) -> bytes:
        """On any thread: each has its own copy of the dataset, which may hold a file open."""
        if not hasattr(self._readers, "dataset"):
            self._readers.dataset = copy.copy(self._dataset)
        data: bytes = self._readers.dataset.image_bytes(record)
        if files.digest(data) != digest:
            raise InputError(f"{record.path}: has changed since the run, so its masks may not fit it")
        return data
