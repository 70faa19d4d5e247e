"""Parquet with an image file's bytes in each row: one file, or a folder of them."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from lsegment.datasets.base import Dataset
from lsegment.datasets.folder import list_files
from lsegment.datasets.index import Index, Record, id_from_name, parse_id
from lsegment.datasets.parquet_rows import RowReader, opened, values_of
from lsegment.datasets.values import parse_categories
from lsegment.errors import InputError, malformed
from lsegment.storage import files
from lsegment.structures import Categories

_PLACE = re.compile(r"(.*), row (\d+) of (.*)", re.DOTALL)
"""A record's path: the file, the row and the column."""


def _is_parquet_name(name: str) -> bool:
    return name.lower().endswith(".parquet") and not name.startswith((".", "_"))


def _columns(schema: pa.Schema) -> dict[str, pa.DataType]:
    """A struct's fields are columns too, such as `image.bytes`."""
    return {part.name: part.type for field in schema for part in field.flatten()}


class Parquet(Dataset):
    has_own_ids = True
    _reader: RowReader | None = None

    @classmethod
    def recognises(cls, path: str) -> bool:
        if files.is_folder(path):
            return any(list_files(path, _is_parquet_name))
        return path.lower().endswith(".parquet")

    def scan(self, index: Index, skip: Sequence[str]) -> None:
        if self.settings.categories:
            path = files.absolute(self.settings.categories)
            with malformed(path):
                document = files.read_json(path, lambda entry: None if "image_id" in entry else entry)
                self.categories = parse_categories(
                    document if isinstance(document, list) else document["categories"]
                )
        folder, name = posixpath.split(self.path)
        if files.is_folder(self.path):
            folder = self.path
        for part in list_files(folder, _is_parquet_name, skip) if folder == self.path else [name]:
            path, stem = files.join(folder, part), files.printable(posixpath.splitext(part)[0])
            with malformed(path):
                for row, (column, image_id, file_name) in enumerate(self._labels(path)):
                    own = id_from_name(f"{stem}/{row}") if image_id is ... else parse_id(image_id)
                    if own in index:
                        raise ValueError(f"row {row} has the id {own!r} again; see dataset.id_column")
                    index.add_image(own, str(file_name or f"{stem}/{row}"), f"{path}, row {row} of {column}")

    def _labels(self, path: str) -> Iterator[tuple[str, Any, Any]]:
        """Each row's image column, id (`...` with no such column) and name. No image is read."""
        with opened(path) as table:
            columns = _columns(table.schema_arrow)
            images = self._image_column(columns, path)
            beside = images.removesuffix(".bytes") + ".path"
            ids = self._column("id_column", ("image_id", "id"), columns)
            names = self._column("name_column", ("file_name", "filename", "path", beside), columns)
            self.has_own_ids &= ids is not None
            rows = table.metadata.num_rows
            yield from zip(
                (images for _ in range(rows)),
                values_of(table, ids, 4096) if ids else (... for _ in range(rows)),
                values_of(table, names, 4096) if names else (None for _ in range(rows)),
                strict=True,
            )

    def _column(self, key: str, usual: Sequence[str], columns: dict[str, pa.DataType]) -> str | None:
        name: str | None = getattr(self.settings, key)
        if name == "auto":
            return next((each for each in usual if each in columns), None)
        if name is not None and name not in columns:
            raise ValueError(f"dataset.{key}: no column {name!r} among {', '.join(columns)}")
        return name

    def _image_column(self, columns: dict[str, pa.DataType], path: str) -> str:
        binary = [
            n for n, kind in columns.items() if kind in (pa.binary(), pa.large_binary(), pa.binary_view())
        ]
        asked = self.settings.image_column
        name = "image" if asked == "auto" else asked
        found = [n for n in binary if n in (name, f"{name}.bytes")] or binary * (asked == "auto")
        if len(found) != 1:
            advice = (
                f"set dataset.image_column to one of {', '.join(binary)}" if binary else "none holds bytes"
            )
            raise InputError(f"{path}: no column {name!r} of image files; {advice}")
        return found[0]

    def things_for_results(self, results: str) -> Categories:
        if not self.has_own_ids:
            raise InputError(f"{results}: {self.path} has no image ids to match it by; see dataset.id_column")
        if not self.categories:
            raise InputError(f"{results}: {self.path} names no categories; give them in dataset.categories")
        return self.categories.things

    def input_files(self, record: Record) -> list[str]:
        return [_PLACE.findall(record.path)[0][0]]

    def image_bytes(self, record: Record) -> bytes:
        [(path, row, column)] = _PLACE.findall(record.path)
        if self._reader is None:
            self._reader = RowReader()
        data = self._reader.read(path, column, int(row))
        if data is None:
            raise InputError(f"{record.path}: holds no image bytes")
        return data

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_reader": None}
