"""What holds for every family."""

import pickle

import numpy as np
import pytest

from lsegment.detectors.plan import DetectorSettings, plan_detector, settings_for


@pytest.fixture(scope="module", params=["boxes-sam", "segmenter", "maskrcnn"])
def settings(request, box_models, sam_model, mask2former_model, rcnn_checkpoint):
    model = {"boxes-sam": box_models["detr"], "segmenter": mask2former_model, "maskrcnn": rcnn_checkpoint}
    base = DetectorSettings(mask_model=sam_model, mask_side=96, short_side=96, min_score=0, max_candidates=6)
    settings = settings_for(model[request.param], base)
    assert settings.kind == request.param
    return settings


@pytest.fixture(scope="module")
def detector(settings):
    return pickle.loads(pickle.dumps(plan_detector(settings))).load("cpu")


def changed(settings, **changes):
    return plan_detector(settings.model_copy(update=changes))


def test_a_result_does_not_depend_on_its_batch(detector, photo):
    (alone,) = detector.detect([photo])
    _, among, _ = detector.detect([photo[:40], photo, photo[::-1, :50]])
    assert 0 < len(alone) <= 6
    assert (np.diff(alone.scores) <= 0).all()
    np.testing.assert_equal(alone.to_arrays(), among.to_arrays())


@pytest.mark.parametrize("size", [(1, 1), (3, 3), (1, 3000), (3000, 2), (2160, 3840)])
def test_any_size_of_image(detector, photo, size):
    (found,) = detector.detect([np.resize(photo, (*size, 3))])
    assert found.size == size
    assert (found.areas > 0).all()
    assert (found.boxes_xyxy >= 0).all()
    assert (found.boxes_xyxy <= np.array([size[1], size[0]] * 2) + 1e-3).all()
    assert set(found.category_ids) <= set(detector.categories.ids)


def test_no_candidates(settings, photo):
    (found,) = changed(settings, min_score=1).load("cpu").detect([photo])
    assert len(found) == 0
    assert found.size == photo.shape[:2]


def test_unwanted_classes_do_not_use_up_the_cap(settings, photo):
    (every,) = changed(settings, max_candidates=5000).load("cpu").detect([photo])
    last = plan_detector(settings).categories[int(every.category_ids[-1])]
    (found,) = changed(settings, things=(last.name,), max_candidates=2).load("cpu").detect([photo])
    assert found.scores.tolist() == every.scores[every.category_ids == last.id][:2].tolist()


def test_several_classes_can_take_one_name(settings, detector, photo):
    plan = changed(settings, rename={c.name.upper(): "thing" for c in detector.categories})
    (found,) = plan.load("cpu").detect([photo])
    assert [category.name for category in plan.categories] == ["thing"]
    assert set(found.category_ids) == set(plan.categories.ids)
    assert found.scores.tolist() == detector.detect([photo])[0].scores.tolist()


def test_the_fingerprint_follows_what_changes_the_output(settings):
    changes = [
        {},
        {"min_score": 0.3},
        {"max_candidates": 7},
        {"short_side": 64},
        {"long_side": 100},
        {"precision": "fp32"},
        {"things": ("car",)},
        {"rename": {"truck": "car"}},
    ]
    assert len({changed(settings, **change).fingerprint for change in changes}) == len(changes)
    usual = plan_detector(settings).fingerprint
    assert changed(settings, options={"unused": 1}).fingerprint == usual
    assert (changed(settings, mask_side=64).fingerprint != usual) == (settings.kind == "boxes-sam")
    assert (changed(settings, nms_iou=0.9).fingerprint != usual) == (settings.kind == "maskrcnn")
