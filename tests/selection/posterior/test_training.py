import json

import pytest

from lsegment.storage import files
from tests.support import lsegment, make_dataset, rows, segment


@pytest.mark.ray
def test_the_command_fits_a_model_that_segment_takes(tiny_backbone, data, tmp_path):
    unseen, model = make_dataset(tmp_path / "unseen", seed=1), tmp_path / "model"
    (data.images / "2.png").write_bytes(b"damaged")
    settings = {"backbone": tiny_backbone.folder, "patches": 48, "refiner_steps": 5, "scorer_steps": 30}
    call = [
        *("train", "selector", data.truth, "--detections", data.results, "--output", model),
        *("--unseen", unseen.truth, "--unseen-detections", unseen.results, "--unseen-limit", 3),
        *(f"--set=selector_training.{key}={value}" for key, value in settings.items()),
        "--set=cache_dir=null",
    ]
    done = lsegment(*call)
    assert done.returncode == 0, done.stderr
    assert "1 images could not be used" in done.stdout

    used = [data.images / f"{k}.png" for k in (1, 3, 4, 5, 6)] + [
        unseen.images / f"{k}.png" for k in (1, 2, 3)
    ]
    manifest = json.loads((model / "model.json").read_text())
    assert manifest["images"] == sorted(files.digest(path.read_bytes()) for path in used)
    assert manifest["detector"] == "the results file detections.json"

    segment(unseen, tmp_path / "run", "selector.name=posterior", f"selector.model={model}")
    assert all(0 < row["probability"] < 1 for row in rows(tmp_path / "run", "candidates"))
    assert all(0 <= row["uncertainty"] <= 1 for row in rows(tmp_path / "run"))
    assert lsegment(*call, "--set=seed=1").returncode == 2


def test_unseen_options_need_their_source(data, tmp_path):
    done = lsegment("train", "selector", data.truth, "--output", tmp_path / "model", "--unseen-limit", 3)
    assert done.returncode == 2 and "need --unseen" in done.stderr
