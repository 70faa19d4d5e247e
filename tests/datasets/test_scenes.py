import itertools
import json
import os
import subprocess
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from lsegment.cli.main import main
from lsegment.datasets.scenes import tabletop
from lsegment.datasets.scenes.picture import Picture
from lsegment.datasets.scenes.settings import SPLITS, RenderSettings
from lsegment.datasets.scenes.studio import Placed, studio_for
from lsegment.errors import InputError
from lsegment.pipeline import render
from lsegment.pipeline.render import RenderJob
from tests.support import command, needs_opengl, snapshot

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
COUNTS = {"train": 6, "val": 4, "test": 10, "street-train": 2, "street-val": 1, "street-test": 3}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    RenderJob(str(folder), RenderSettings(splits=SPLITS, scenes=COUNTS)).run()
    return folder


def read(folder, split):
    """Pixels, depth, and the annotations with their visible and whole masks, as pycocotools decodes them."""
    coco = COCO(folder / split / "instances.json")
    for image in coco.imgs.values():
        path, objects = folder / split / "images" / image["file_name"], coco.imgToAnns[image["id"]]
        masks = (
            np.array([coco_mask.decode(each[key]) for each in objects], dtype=bool)
            for key in ("segmentation", "amodal_segmentation")
        )
        yield (
            np.array(Image.open(path)),
            np.array(Image.open(path.with_suffix(".depth.png"))),
            objects,
            *masks,
        )


@needs_opengl
@pytest.mark.parametrize("split", SPLITS)
def test_masks_boxes_order_and_depth_agree(scenes, split):
    for pixels, depth, objects, visible, whole in read(scenes, split):
        assert visible.sum(axis=0).max() == 1 and not (visible & ~whole).any()
        assert (depth[visible.any(axis=0)] > 0).all()
        for k, each in enumerate(objects):
            assert each["bbox"] == coco_mask.toBbox(each["amodal_segmentation"]).tolist()
            assert (each["area"], each["occlusion_order"]) == (visible[k].sum(), k)
        if split in ("train", "val", "test"):
            assert not pixels[~visible.any(axis=0)].any() and not depth[~visible.any(axis=0)].any()
            assert visible.sum(axis=(1, 2)).min() >= 200
            for near, far in itertools.combinations(range(len(objects)), 2):
                assert not (visible[far] & whole[near]).any()


@needs_opengl
def test_the_splits_are_those_of_the_thesis(scenes):
    sizes = {split: Counter(len(scene[2]) for scene in read(scenes, split)) for split in SPLITS}
    assert (sizes["train"], sizes["val"], sizes["test"]) == ({2: 6}, {3: 2, 4: 2}, {5: 3, 6: 3, 7: 4})
    assert all(whole.all(axis=0).any() for *_, whole in read(scenes, "train"))
    for plain, turned, larger in zip(
        *(read(scenes, s) for s in ("test", "rotated", "enlarged")), strict=True
    ):
        assert np.array_equal(turned[0], Image.fromarray(plain[0]).rotate(10, Image.Resampling.BILINEAR))
        assert larger[3].sum() / plain[3].sum() == pytest.approx((10 / 9) ** 2, rel=0.02)
    dealt = Counter(label for number in range(100) for label in tabletop.pair_labels([0, 0], number))
    assert set(dealt.values()) == {20}


@needs_opengl
def test_depth_and_size_follow_the_camera_and_layers_add_up_to_the_whole_scene():
    studio, camera = studio_for(tabletop.CAMERA), tabletop.CAMERA
    studio.light(45, 90)
    sphere = studio.draw(Placed(0, *camera.focus[:2], 0, (1, 1, 1)))
    distance = np.linalg.norm(np.subtract(camera.position, camera.focus))
    radius = 100 * np.tan(np.arcsin(0.5 / distance)) / np.tan(np.radians(15))
    assert sphere.depth.min() == pytest.approx(distance - 0.5, abs=0.01)
    assert np.isfinite(sphere.depth).sum() == pytest.approx(np.pi * radius**2, rel=0.02)

    cone = Placed(9, 0.9, 0.3, 0, (1, 1, 1))
    layered = Picture.of([0, 9], [sphere, studio.draw(cone)])
    studio._actors[0].SetVisibility(True)
    together = studio.draw(cone)
    studio._actors[0].SetVisibility(False)
    assert layered.amodal.all(axis=0).any() and np.array_equal(layered.pixels, together.pixels)


@needs_opengl
def test_a_seed_gives_the_same_scenes_whatever_else_is_asked_and_a_stopped_run_resumes(
    scenes, tmp_path, monkeypatch
):
    monkeypatch.setattr(render, "SCENES_PER_TASK", 4)
    monkeypatch.setattr(render, "require_opengl", lambda: None)
    settings, asked = RenderSettings(splits=["test"], scenes={"test": 10}), []

    def stopping(batches, claim):
        asked.append(len(batches))
        yield batches[0].draw(claim)
        if len(batches) > 1:
            raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            RenderJob(str(tmp_path), settings).run(stopping)
        assert not (tmp_path / "test/instances.json").exists()
    RenderJob(str(tmp_path), settings).run(stopping)
    first, second = (
        {p.name: data for p, (data, _) in snapshot(f / "test").items()} for f in (scenes, tmp_path)
    )
    assert asked == [3, 2, 1] and first == second

    other = RenderSettings(seed=1, splits=["test"], scenes={"test": 1})
    with pytest.raises(InputError, match="other input or settings"):
        RenderJob(str(tmp_path), other)
    RenderJob(str(tmp_path), other, overwrite=True).run()
    assert len(json.loads((tmp_path / "test/instances.json").read_text())["images"]) == 1
    assert [p.read_bytes() != first[p.name] for p in (tmp_path / "test/images").iterdir()] == [True, True]


@needs_opengl
def test_without_opengl_it_says_what_to_install(tmp_path):
    no_drivers = {"__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none"), "DISPLAY": ""}
    no_drivers["VTK_DEFAULT_OPENGL_WINDOW"] = "vtkEGLRenderWindow"
    call = command("render", "--output", tmp_path / "out")
    done = subprocess.run(call, env=os.environ | no_drivers, capture_output=True, text=True, timeout=60)
    assert (
        done.returncode == 2 and "apt-get install libegl1" in done.stderr and not (tmp_path / "out").exists()
    )


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [("sead=1", "did you mean seed?"), ("splits=[tset]", "'tset'"), ("scenes.rotated=3", "set scenes.test")],
)
def test_wrong_settings_are_refused(assignment, cause, tmp_path, capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["render", "--output", str(tmp_path), "--set", assignment])
    assert stopped.value.code == 2 and cause in capsys.readouterr().err
