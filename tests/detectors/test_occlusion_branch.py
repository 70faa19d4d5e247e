import numpy as np
import pytest
import torch
from torchvision.models.detection import FasterRCNN
from torchvision.ops import masks_to_boxes

from lsegment.cli.demo import SCENES
from lsegment.detectors.plan import plan_detector
from lsegment.detectors.training.loop import tensors_of
from lsegment.errors import InputError
from lsegment.pipeline.detect import Photo
from lsegment.pipeline.recipe import load_recipe
from lsegment.pipeline.stage import Item
from lsegment.pipeline.train_detector import DetectorJob
from lsegment.structures.boxes import box_iou
from tests.support import rows, segment


def job_for(source, output, **settings):
    assignments = [f"detector_training.{key}={value}" for key, value in settings.items()]
    return DetectorJob(str(source), str(output), load_recipe("shapes", assignments), limit=8)


@pytest.mark.parametrize("masks", [False, True])
def test_it_trains_on_whole_boxes_and_its_folder_detects(masks, tmp_path):
    job = job_for(SCENES, tmp_path / "model", masks=masks, epochs=2, width=16, batch_size=4)
    example = job.load.example(Item(record := next(job.records())))
    truth = job.dataset.amodal(record, (200, 200))
    _, target = tensors_of(example, True, "cpu")
    assert target["masks"].sum((1, 2)).tolist() == [mask.area for mask in truth.whole]
    assert torch.equal(target["boxes"], masks_to_boxes(target["masks"]) + torch.tensor([0, 0, 1, 1]))
    unhidden = np.array([a.area == b.area for a, b in zip(truth.visible, truth.whole, strict=True)])
    assert not (example.occlusion[unhidden] < 1).any() and (example.occlusion[~unhidden] < 1).all()

    network = job.start.network([category.name for category in job.things])
    losses = network([torch.rand(3, 200, 200)], [target])
    assert (
        isinstance(network, FasterRCNN) and losses["loss_occlusion"] > 0 and ("loss_mask" in losses) == masks
    )
    settings = load_recipe("shapes", [f"detector.model={job.run().path}"]).detector
    [found] = plan_detector(settings).load("cpu").detect([example.pixels])
    assert len(found) and ((found.occlusion > 0) & (found.occlusion < 1)).all()


def test_the_shipped_detector_knows_who_is_in_front(tmp_path):
    job, right = job_for(SCENES, tmp_path), []
    detector = plan_detector(job.recipe.detector).load("cpu")
    for record in job.records():
        truth, [found] = (
            job.dataset.amodal(record, (200, 200)),
            detector.detect([Photo(job.dataset, record).pixels]),
        )
        ious = box_iou(np.array([mask.extent for mask in truth.whole])[:, None], found.boxes_xyxy)
        scores = found.occlusion[((ious > 0.5) * found.scores).argmax(axis=1)]
        right += (scores[:, None] > scores)[truth.hides].tolist()
    assert len(right) > 15 and np.mean(right) > 0.8


def test_truth_without_whole_masks_is_refused_and_candidates_without_scores_take_the_ground_plane(
    data, tmp_path
):
    with pytest.raises(InputError, match="has no amodal masks"):
        job_for(data.truth, tmp_path / "model")
    for method in ("detector", "ground-plane"):
        segment(data, tmp_path / method, f"occlusion.method={method}")
    assert rows(tmp_path / "detector", "candidates") == rows(tmp_path / "ground-plane", "candidates")
