"""Single rows of a Parquet column of large values, without holding a row group or reading it again."""

import threading
from collections import OrderedDict
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lsegment.errors import InputError
from lsegment.storage import files

RECENT_BYTES = 64 << 20
ROWS_AT_ONCE = 8


@contextmanager
def opened(path: str) -> Iterator[pq.ParquetFile]:
    """With a buffer, pyarrow reads a column page by page; without one, a whole row group at once."""
    with files.reading(path) as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise  # The storage's fault. pyarrow reports a damaged page as a bare OSError.
            raise InputError(f"{path}: damaged, or not a Parquet file: {error}") from error


def values_of(table: pq.ParquetFile, column: str, at_once: int, group: int | None = None) -> Iterator[Any]:
    """One column's values, or one field's of a struct, in one row group or in all."""
    for number in range(table.num_row_groups) if group is None else [group]:
        for batch in table.iter_batches(at_once, [number], [column], use_threads=False):
            yield from pa.Table.from_batches([batch]).flatten()[column].to_pylist()


class RowReader:
    """Reads forwards, as workers are given their rows. The latest rows are kept for a batch that is retried."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: OrderedDict[tuple[str, int], bytes | None] = OrderedDict()
        self._held = 0
        self._path, self._ahead = "", range(0)
        self._values: Generator[bytes | None, None, None] | None = None

    def read(self, path: str, column: str, row: int) -> bytes | None:
        with self._lock:
            if (path, row) in self._recent:
                return self._recent[path, row]
            if self._values is None or path != self._path or row not in self._ahead:
                if self._values:
                    self._values.close()
                self._values = self._group_of(path, column, row)
            for value in self._values:
                passed, self._ahead = self._ahead[0], self._ahead[1:]
                self._keep((path, passed), value)
                if passed == row:
                    return value
            raise InputError(f"{path}: has no row {row} now; it changed during the run")

    def _group_of(self, path: str, column: str, row: int) -> Generator[bytes | None, None, None]:
        try:
            with opened(path) as table:
                start = 0
                for group in range(table.num_row_groups):
                    end = start + table.metadata.row_group(group).num_rows
                    if start <= row < end:
                        self._path, self._ahead = path, range(start, end)
                        yield from values_of(table, column, ROWS_AT_ONCE, group)
                    start = end
        finally:
            self._ahead = range(0)

    def _keep(self, key: tuple[str, int], value: bytes | None) -> None:
        self._held += len(value or b"") - len(self._recent.pop(key, None) or b"")
        self._recent[key] = value
        while self._held > RECENT_BYTES:
            self._held -= len(self._recent.popitem(last=False)[1] or b"")
