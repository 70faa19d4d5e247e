import pickle

import numpy as np
import pytest
from PIL import Image

from lsegment.errors import InputError
from lsegment.occlusion import OcclusionSettings, plan_occlusion
from lsegment.structures import Detections


def from_files(detections, images, **settings):
    plan = pickle.loads(pickle.dumps(plan_occlusion(OcclusionSettings(method="files", **settings))))
    return plan.scores(detections, None, str(images / "a.b.jpg"), "day/a.b.jpg", "cpu")


@pytest.fixture
def depth():
    values = np.full((40, 60), 50_000, dtype=np.uint16)
    values[:10, :10] = 1000
    values[30:, 50:] = np.where(np.tri(10), 4000, 8000)
    return values


def test_a_lower_bottom_edge_is_nearer(detections):
    plan = plan_occlusion(OcclusionSettings())
    assert not plan.runs_network
    assert plan.scores(detections, None, "", "", "cpu").tolist() == [0.25, 1, 0]
    assert plan.scores(Detections.empty((4, 4)), None, "", "", "cpu").shape == (0,)


def test_a_16_bit_png_beside_the_image(detections, depth, tmp_path):
    depth[:5, :10] = 0
    Image.fromarray(depth).save(tmp_path / "a.b.depth.png")
    np.testing.assert_allclose(from_files(detections, tmp_path), [1 / 1000, 1 / 4000, 1 / 50_000])
    assert from_files(detections, tmp_path, values="inverse-depth").tolist() == [1000, 4000, 1000]


@pytest.mark.parametrize("name", ["a.b.npy", "a.b.depth.npy", "a.b.jpg.depth.npy"])
def test_arrays_in_a_folder_of_their_own(detections, depth, tmp_path, name):
    values = depth.astype(np.float32)
    values[:3, :10] = np.nan
    (tmp_path / "depth/day").mkdir(parents=True)
    np.save(tmp_path / "depth/day" / name, values[..., None])
    scores = from_files(detections, tmp_path, folder=str(tmp_path / "depth"))
    np.testing.assert_allclose(scores[:2], [1 / 1000, 1 / 4000])


def test_masks_with_no_depth_under_them(detections, depth, tmp_path):
    np.save(tmp_path / "a.b.depth.npy", np.where(depth < 5000, 0, depth))
    np.testing.assert_allclose(from_files(detections, tmp_path), [1 / 50_000, 1 / 8000, 1 / 50_000])
    np.save(tmp_path / "a.b.depth.npy", depth * 0)
    assert from_files(detections, tmp_path).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda stem: None, r"png: no such depth file"),
        (
            lambda stem: np.save(f"{stem}.npy", np.ones((60, 40))),
            "npy: the depth is 40x60 but the image is 60x40",
        ),
        (lambda stem: np.save(f"{stem}.npy", np.full((40, 60), None)), "npy: not a readable depth file"),
        (lambda stem: stem.with_name(f"{stem.name}.png").touch(), "png: not a readable depth file"),
        (lambda stem: Image.new("RGB", (60, 40)).save(f"{stem}.png"), "png: depth must be one channel"),
        (lambda stem: Image.new("P", (60, 40)).save(f"{stem}.png"), "png: depth must be one channel"),
    ],
)
def test_an_unusable_file_is_named(detections, tmp_path, write, message):
    write(tmp_path / "a.b.depth")
    with pytest.raises(InputError, match=rf"a\.b\.depth\.{message}"):
        from_files(detections, tmp_path)


def test_a_wrong_folder_is_refused_when_planning(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        plan_occlusion(OcclusionSettings(method="files", folder=str(tmp_path / "absent")))
