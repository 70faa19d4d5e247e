"""`train detector`, on a very small network."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.models import get_model, get_model_weights

from lsegment.detectors.networks.rcnn_checkpoint import Checkpoint
from lsegment.detectors.plan import DetectorSettings, settings_for
from lsegment.detectors.training.examples import Example
from lsegment.detectors.training.loop import tensors_of
from lsegment.detectors.training.settings import DetectorTrainingSettings
from lsegment.detectors.training.start import Start
from lsegment.early_stopping import EarlyStopping
from lsegment.errors import InputError, RunError
from lsegment.pipeline.recipe import load_recipe
from lsegment.pipeline.train_detector import DetectorJob
from lsegment.storage.models import ModelFolder
from lsegment.structures import Panoptic
from lsegment.team import Team
from tests.datasets.layouts import make_kins
from tests.support import THINGS, job_for, lsegment

SMALL = {"start": "scratch", "backbone": "test_resnet", "width": 32, "smallest_anchor": 12, "short_side": 64}
SMALL |= {"optimiser": "adamw", "learning_rate": 0.002, "warmup_steps": 20, "regions_per_image": 32}


def assignments(**changes):
    return [f"detector_training.{key}={value}" for key, value in (SMALL | changes).items()]


def job(source, output, **changes):
    return DetectorJob(str(source), str(output), load_recipe("coco", assignments(**changes)))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("kins")
    source = make_kins(root, "instances_train.json", "training", 60, (64, 96))
    return root, job(source, root / "model", epochs=5).run()


def test_it_learns_and_segment_loads_the_folder(trained, tmp_path):
    root, model = trained
    assert settings_for(model.path, DetectorSettings()).kind == "maskrcnn"
    detector = ["detector.kind=maskrcnn", f"detector.model={model.path}", "detector.max_candidates=20"]
    unseen = make_kins(root, "instances_val.json", "testing", 12, (64, 96), seed=1)
    manifest = job_for(unseen, tmp_path / "run", *detector).run()
    assert manifest["pq"]["Things"]["pq"] > 0.2 and manifest["counts"]["fitted_on"] == 0
    seen = job_for(root / "instances_train.json", tmp_path / "seen", *detector, limit=2).run()
    assert seen["counts"]["fitted_on"] == 2


def test_fine_tuning_keeps_the_rows_of_known_classes(trained):
    _, model = trained
    old = Checkpoint.of_folder(model)
    new = Start(DetectorTrainingSettings(start=model.path), None).network(["boat", "Car"]).state_dict()
    car = old.classes.index("car") + 1
    for key, value in new.items():
        if "cls_score" in key or "mask_fcn_logits" in key:
            assert len(value) == 3 and torch.equal(value[[0, 2]], old.state[key][[0, car]])
        elif "box_predictor" in key:
            assert torch.equal(value[8:], old.state[key][4 * car : 4 * car + 4])
        else:
            assert torch.equal(value, old.state[key])


def test_fine_tuning_leaves_batch_statistics_and_first_layers(trained, data, tmp_path):
    _, model = trained
    tuned = job(data.truth, tmp_path / "tuned", start=model.path, width="null", epochs=1).run()
    old, new = model.arrays("maskrcnn"), tuned.arrays("maskrcnn")
    same = {key for key in old if np.array_equal(old[key], new[key])}
    assert {key for key in old if "running_" in key or "body.layer1" in key} <= same
    assert "rpn.head.cls_logits.weight" not in same and model.fitted_images < tuned.fitted_images


def test_the_kins_recipe_starts_from_torchvisions_cached_weights(data, tmp_path, monkeypatch):
    """Random weights of the stock model stand in for the download."""
    torch.manual_seed(0)
    stock = get_model("maskrcnn_resnet50_fpn", weights_backbone=None).state_dict()
    stock |= {key: value * 0.1 for key, value in stock.items() if key.endswith("bn3.weight")}
    cached = tmp_path / "hub/checkpoints" / Path(get_model_weights("maskrcnn_resnet50_fpn").COCO_V1.url).name
    cached.parent.mkdir(parents=True)
    torch.save(stock, cached)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    small = [f"detector_training.{change}" for change in ("epochs=1", "short_side=48", "regions_per_image=8")]
    model = DetectorJob(str(data.truth), str(tmp_path / "model"), load_recipe("kins", small), limit=2).run()
    tuned = Checkpoint.of_folder(model)
    assert tuned.classes == ("person", "car", "dog") and tuned.design.frozen_eps == 0
    for layer, frozen in (("layer1", True), ("layer4", False)):
        key = f"backbone.body.{layer}.0.conv1.weight"
        assert torch.equal(tuned.state[key], stock[key]) == frozen
        assert torch.allclose(tuned.state[key], stock[key], atol=0.01)


class Interrupted(Team):
    state = None

    def checkpoint(self, state):
        first, self.state = self.state is None, copy.deepcopy(state)
        if first:
            raise KeyboardInterrupt

    def restore(self):
        return self.state


def test_a_resumed_training_equals_an_unbroken_one(data, tmp_path):
    (data.images / "3.png").write_bytes(b"junk")
    settings, team = {"epochs": 2, "checkpoint_seconds": 0}, Interrupted()
    with pytest.raises(KeyboardInterrupt):
        job(data.truth, tmp_path / "a", **settings).run(team)
    assert team.state["epoch"] == 1
    resumed = job(data.truth, tmp_path / "a", **settings).run(team)
    unbroken = job(data.truth, tmp_path / "b", **settings).run()
    for key, array in unbroken.arrays("maskrcnn").items():
        np.testing.assert_allclose(resumed.arrays("maskrcnn")[key], array, atol=2e-3)
    assert resumed.manifest["history"][1] == pytest.approx(unbroken.manifest["history"][1], rel=1e-3)
    assert "3.png" in resumed.manifest["notes"][0] and len(resumed.fitted_images) == 5
    with pytest.raises(InputError, match="--overwrite"):
        job(data.truth, tmp_path / "a", epochs=3)


def test_early_stopping_keeps_the_best_epoch():
    layer, stopping = torch.nn.Linear(1, 1), EarlyStopping({}, epochs=9, patience=2)
    scores = iter([1, 0, 3, 3, float("nan"), 5])
    while stopping.goes_on:
        layer.bias.data.fill_(stopping.state["epoch"])
        stopping.end_epoch("layer", next(scores), layer)
    stopping.restore_best(layer)
    assert (stopping.state["epoch"], layer.bias.item()) == (5, 2)


def test_targets_are_shrunk_and_mirrored_with_the_image():
    id_map = np.ones((128, 256), dtype=np.uint32)
    id_map[0, 0], id_map[8:24, 16:48], id_map[64:, :64] = 2, 3, 4
    truth = Panoptic.from_map(id_map, [1, 2, 3, 4], [201, 1, 18, 3], [0, 0, 0, 1])
    pixels = np.dstack([id_map == 3] * 3).astype(np.uint8) * 255
    image, target = tensors_of(Example.of(0, pixels, truth, THINGS, (32, 100)), True, "cpu")
    assert target["labels"].tolist() == [3] and target["boxes"].tolist() == [[52, 2, 60, 6]]
    assert torch.equal(target["masks"][0].float(), image[0])


def test_refusals_and_divergence_name_their_cause(data, tmp_path):
    for source, changes, cause in (
        (data.images, {}, "has no true masks"),
        (data.truth, {"start": "maskrcnn_resnet50_fpn"}, "width is for a new network"),
        (data.truth, {"start": "maskrcnn_resnet50_fpn", "width": "null"}, "has its own backbone"),
        (data.truth, {"backbone": "nonesuch"}, "not a timm model"),
        (data.truth, {"workers": 4}, "8 are needed"),
    ):
        with pytest.raises(InputError, match=cause):
            job(source, tmp_path / "model", **changes).run()
    with pytest.raises(RunError, match="diverged"):
        job(data.truth, tmp_path / "other", learning_rate=1e12, epochs=2).run()


@pytest.mark.ray
def test_the_command_trains_on_two_workers(data, tmp_path):
    options = assignments(epochs=2, workers=2, batch_size=1, checkpoint_seconds=0)
    arguments = [word for option in [*options, "resources.threads=1"] for word in ("--set", option)]
    done = lsegment("train", "detector", data.truth, "--output", tmp_path / "model", *arguments, timeout=600)
    assert done.returncode == 0, done.stderr
    manifest = ModelFolder.open(str(tmp_path / "model"), "detector").manifest
    assert (manifest["counts"]["training"], manifest["counts"]["validation"]) == (4, 2)
    assert manifest["history"][1]["training"] < manifest["history"][0]["training"]
    assert "checkpoints" not in {path.name for path in (tmp_path / "model").iterdir()}
