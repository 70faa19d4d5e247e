"""Planning, label tables, and a user's own class."""

import os
import pickle
import subprocess
import sys

import pytest

from lsegment.detectors.labels import things_of
from lsegment.detectors.plan import DetectorSettings, plan_detector, settings_for
from lsegment.errors import InputError

OWN = """
import numpy as np
from lsegment.structures import Categories, Category, Detections, Mask

class Bright:
    categories = Categories([Category(7, "lamp"), Category(8, "sky", isthing=False)])

    def __init__(self, device, level=128, label=7, weights=None):
        self.level, self.label = level, label

    def detect(self, images):
        masks = [Mask.from_array(image[..., 0] > self.level) for image in images]
        labels = [self.label, 8, 7, 7]
        return [Detections(m.size, [m.extent] * 4, [0.5, 0.9, 0.01, 0.7], labels, [m] * 4) for m in masks]

class Late:
    def __init__(self, name):
        self.categories = Categories([Category(0, name)])

    def detect(self, images):
        return [{} for image in images]

class Nameless:
    def detect(self, images): ...
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    path = tmp_path / "own_detectors.py"
    path.write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    yield path
    sys.modules.pop("own_detectors", None)


def own(name, **settings):
    return plan_detector(settings_for(f"own_detectors:{name}", DetectorSettings(**settings)))


def test_an_own_class_gets_its_options_and_the_usual_cuts(module, photo):
    plan = pickle.loads(pickle.dumps(own("Bright", options={"level": 200})))
    (found,) = plan.load("cpu").detect([photo])
    assert [category.name for category in plan.categories] == ["lamp"]
    assert found.scores.tolist() == [0.5, 0.7]
    assert found.areas[0] == (photo[..., 0] > 200).sum()
    assert own("Bright", max_candidates=1).load("cpu").detect([photo])[0].scores.tolist() == [0.7]
    assert own("Late", options={"name": "kite"}).categories[0].name == "kite"


def test_an_own_class_is_fingerprinted_by_its_source_options_and_files(module, tmp_path):
    weights = tmp_path / "weights"
    weights.write_text("1")
    options = {"weights": str(weights)}
    seen = [own("Bright").fingerprint, own("Bright", options=options).fingerprint]
    weights.write_text("2")
    seen.append(own("Bright", options=options).fingerprint)
    module.write_text(OWN + "# edited")
    seen.append(own("Bright", options=options).fingerprint)
    assert len(set(seen)) == 4


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Absent", {}, "cannot import"),
        ("np", {}, "not a class with a detect"),
        ("Nameless", {}, "needs a `categories` attribute"),
        ("Bright", {"options": {"lvl": 1}}, "options do not fit"),
        ("Bright", {"options": {"label": 3}}, "category id 3, which is not in its categories"),
        ("Bright", {"rename": {"lamb": "light"}}, "no class 'lamb'; did you mean 'lamp'"),
        ("Late", {"options": {"name": "kite"}}, "returned a dict for an image"),
    ],
)
def test_mistakes_in_an_own_class_are_named(module, photo, name, settings, message):
    with pytest.raises(InputError, match=message):
        own(name, **settings).load("cpu").detect([photo])


def test_known_stuff_is_left_out():
    coco = {i: f"class {i}" for i in range(133)} | {0: "person", 79: "toothbrush"}
    cityscapes = {i: f"class {i}" for i in range(19)} | {0: "road", 11: "person"}
    assert things_of("coco", coco, None).ids.tolist() == list(range(80))
    assert things_of("cityscapes", cityscapes, None).ids.tolist() == list(range(11, 19))
    assert things_of("cityscapes", cityscapes, ["Road"]).ids.tolist() == [0]


PLANNING = """
import sys
import pytest
from lsegment.detectors.plan import DetectorSettings, plan_detector, settings_for
from lsegment.detectors.semantic import SemanticNetwork
from lsegment.errors import InputError
from lsegment.occlusion import OcclusionSettings, plan_occlusion

detr, sam, segformer = sys.argv[1:]
base = DetectorSettings(mask_model=sam, mask_side=96)
for name, message in {
    "maskrcnn_resnet50": "such as maskrcnn_resnet50_fpn",
    "runs/absent.pth": "no such checkpoint file",
    "/no/such/folder": "neither a model folder",
    "nobody/nothing": "not in the Hugging Face cache",
    "absent:Class": "cannot import",
    segformer: "a box detector or an instance segmenter is needed",
}.items():
    with pytest.raises(InputError, match=message):
        plan_detector(settings_for(name, base))
with pytest.raises(InputError, match="unknown detector kind"):
    plan_detector(DetectorSettings(kind="yolo"))
with pytest.raises(InputError, match="a depth estimator is needed"):
    plan_occlusion(OcclusionSettings(method="network", model=sam))
plan_detector(settings_for(detr, base))
SemanticNetwork(segformer)
print(*sorted({"torch", "transformers", "ray"} & set(sys.modules)))
"""


def test_planning_and_refusing_import_no_torch(box_models, sam_model, segformer_model):
    command = [sys.executable, "-c", PLANNING, box_models["detr"], sam_model, segformer_model]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr
