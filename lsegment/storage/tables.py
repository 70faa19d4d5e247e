"""Parquet files, local or remote."""

import pyarrow as pa
import pyarrow.parquet as pq

from lsegment.errors import InputError
from lsegment.storage import files


def encode_table(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def write_table(path: str, table: pa.Table, durable: bool = True) -> None:
    files.write_bytes(path, encode_table(table), durable)


def read_table(path: str, columns: list[str] | None = None) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(files.read_bytes(path))).read(columns, use_threads=False)
    except pa.ArrowInvalid as error:
        raise InputError(f"{path}: damaged Parquet file: {error}") from error
