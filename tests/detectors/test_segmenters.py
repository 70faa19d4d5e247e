"""The instance segmenter and the semantic network, against transformers' own post-processing."""

import pickle

import numpy as np
import pytest
import torch
import transformers as hf
from torch.nn import functional as F

from lsegment.detectors.plan import DetectorSettings, plan_detector
from lsegment.detectors.semantic import SemanticNetwork
from lsegment.errors import InputError


@torch.no_grad()
def stock(folder, photo):
    processor = hf.AutoImageProcessor.from_pretrained(folder)
    network = getattr(hf, hf.AutoConfig.from_pretrained(folder).architectures[0]).from_pretrained(folder)
    return processor, network(**processor(photo.copy(), return_tensors="pt"))


@pytest.mark.parametrize("model", ["mask2former_model", "maskformer_model"])
def test_every_query_and_class_is_a_candidate(request, model, photo):
    folder = request.getfixturevalue(model)
    _, outputs = stock(folder, photo)
    logits, classes = outputs.masks_queries_logits[0], outputs.class_queries_logits[0].softmax(-1)
    masks = F.interpolate(logits[None], photo.shape[:2], mode="bilinear")[0] > 0
    expected = [
        (float(classes[query, label] * one[one > 0].sigmoid().mean()), label, masks[query].numpy())
        for query, one in enumerate(logits)
        for label in (0, 1)
        if masks[query].any()
    ]
    expected.sort(key=lambda candidate: -candidate[0])

    settings = DetectorSettings(
        kind="segmenter", model=folder, min_score=0, precision="fp32", things=("car", "truck")
    )
    (found,) = plan_detector(settings).load("cpu").detect([photo])
    assert len(found) == len(expected) > 2
    for i, (score, label, mask) in enumerate(expected):
        assert (found.scores[i], found.category_ids[i]) == (pytest.approx(score, abs=1e-5), label)
        assert (found.masks[i].to_array() != mask).sum() <= 1
        assert tuple(found.boxes_xyxy[i]) == found.masks[i].extent


@pytest.mark.parametrize("model", ["segformer_model", "mask2former_model", "maskformer_model"])
def test_semantic_labels_equal_the_stock_model(request, model, photo):
    folder = request.getfixturevalue(model)
    processor, outputs = stock(folder, photo)
    (expected,) = processor.post_process_semantic_segmentation(outputs, target_sizes=[photo.shape[:2]])
    network = SemanticNetwork(folder, "fp32")
    assert (network.labels(photo, "cpu") == expected.numpy()).mean() > 0.999
    assert network.categories.named("road") is not None
    for size in [(1, 1), (2, 900)]:
        assert network.labels(np.resize(photo, (*size, 3)), "cpu").shape == size
    assert len(pickle.dumps(network)) < 20_000


def test_a_box_detector_is_no_semantic_segmenter(box_models):
    with pytest.raises(InputError, match="a semantic segmenter is needed"):
        SemanticNetwork(box_models["detr"])
