import io
import os
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.manual.pages import blocks
from tests.support import load_ids

START = """
import lsegment, ray
ray.init(address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
"""


@pytest.mark.ray
def test_the_page_segments_a_dataset_on_two_cores_with_classes_from_main(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    lamps = {f"{k}.png": np.arange(20 * 30).reshape(20, 30) < 100 * k for k in range(1, 5)}
    for name, lamp in lamps.items():
        Image.fromarray(lamp).save(photos / name)
    (photos / "broken.png").write_bytes(b"not an image")
    script = "\n".join([START, *blocks("python.md")[1:]])
    private = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=private, check=True, timeout=240)

    found = {row["path"].rpartition("/")[2]: row for row in pq.read_table(tmp_path / "segmented").to_pylist()}
    assert all(row["bytes"] == (photos / name).read_bytes() for name, row in found.items())
    assert "not a PNG" in found.pop("broken.png")["error"]
    assert found.keys() == lamps.keys()
    for name, row in found.items():
        lamp, background = row["segments"]
        assert (row["error"], lamp["name"], background["name"]) == (None, "lamp", "background")
        assert np.array_equal(load_ids(io.BytesIO(row["panoptic_png"])) == lamp["id"], lamps[name])
