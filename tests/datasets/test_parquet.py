import pickle
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lsegment.datasets import parquet_rows
from lsegment.errors import InputError
from lsegment.storage import files
from tests.datasets.layouts import opened
from tests.support import job_for, rows, segment


def table(path, row_group_size=None, **columns):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=row_group_size, write_batch_size=4)
    return path


def test_a_run_on_parquet_equals_one_on_the_files(data, tmp_path):
    images = [{"bytes": (data.images / f"{k}.png").read_bytes(), "path": f"{k}.png"} for k in range(1, 7)]
    table(tmp_path / "hub/0.parquet", 2, image=images[:5], id=[1, 2, 3, 4, 5])
    last = table(tmp_path / "hub/1.parquet", image=images[5:], id=[6])

    def job(*assignments):
        return job_for(last.parent, tmp_path / "run", *assignments, detections=data.results)

    with pytest.raises(InputError, match="names no categories"):
        job()
    job(f"dataset.categories={data.truth}").run()
    segment(data, tmp_path / "plain")
    assert (tmp_path / "run/panoptic.json").read_text() == (tmp_path / "plain/panoptic.json").read_text()

    table(last, image=[{"bytes": b"junk", "path": "6.png"}], id=[6])
    with pytest.raises(InputError, match="1 image changed"):
        job(f"dataset.categories={data.truth}")
    job_for(last.parent, tmp_path / "next", f"dataset.categories={data.truth}", detections=data.results).run()
    assert "1.parquet, row 0 of image.bytes: not a PNG" in rows(tmp_path / "next")[-1]["error"]


def test_columns_are_found_or_named(tmp_path):
    source = table(tmp_path / "t.parquet", jpg=[b"a", None], mask=[b"m", b"n"], key=["x", "x"], id=[3, 4])
    with pytest.raises(InputError, match="one of jpg, mask"):
        opened(source)
    with pytest.raises(InputError, match="row 1 has the id 'x' again"):
        opened(source, image_column="jpg", id_column="key")
    dataset, records = opened(source, image_column="jpg", id_column=None)
    assert [record.png_name for record in records] == ["t/0.png", "t/1.png"]
    assert dataset.image_bytes(records[0]) == b"a"
    assert pickle.loads(pickle.dumps(dataset)).image_bytes(records[0]) == b"a"
    with pytest.raises(InputError, match="row 1 of jpg: holds no image"):
        dataset.image_bytes(records[1])
    source.write_bytes(b"not a table")
    with pytest.raises(InputError, match="not a Parquet file"):
        opened(source)


@pytest.mark.parametrize("row_group_size", [30, 400])
def test_the_file_is_read_once_and_never_held(row_group_size, tmp_path, monkeypatch):
    values = [np.random.default_rng(k).bytes(100_000) for k in range(400)]
    source = table(tmp_path / "t.parquet", row_group_size, image=[{"bytes": v, "path": "a"} for v in values])
    read, reading = [], files.reading

    class Counted:
        closed = False

        def __init__(self, stream):
            self.stream, self.seek, self.tell = stream, stream.seek, stream.tell

        def read(self, size):
            read.append(size)
            return self.stream.read(size)

    @contextmanager
    def counting(path):
        with reading(path) as stream:
            yield Counted(stream)

    monkeypatch.setattr(files, "reading", counting)
    monkeypatch.setattr(parquet_rows, "RECENT_BYTES", 1_000_000)
    dataset, records = opened(source)
    size, before = source.stat().st_size, pa.total_allocated_bytes()
    assert sum(read) < size / 20
    for row in range(400):
        for again in (row, max(row - 3, 0)):
            assert dataset.image_bytes(records[again]) == values[again]
        assert pa.total_allocated_bytes() - before < size / 4
    assert sum(read) < 1.2 * size and max(read) < size / 4
    assert dataset.image_bytes(records[7]) == values[7]
