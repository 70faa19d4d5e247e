import numpy as np
import pytest
from scipy import stats

from lsegment.errors import InputError
from lsegment.evaluation.bootstrap import PairedBootstrap
from lsegment.evaluation.comparison import compare_runs
from lsegment.storage.runs import RunFolder
from tests.support import edit_json, lsegment, make_dataset, segment


def compare(first, second):
    return compare_runs(RunFolder(str(first)), RunFolder(str(second)))


def test_the_interval_is_scipys():
    rng = np.random.default_rng(0)
    matches = rng.poisson(2.0, (2, 80, 3, 3)).astype(float)
    first, second = np.concatenate([matches[..., :1] * rng.uniform(0.5, 1, (2, 80, 3, 1)), matches], axis=-1)

    def pq(counts):
        iou, tp, fp, fn = counts.sum(axis=0).T
        return (iou / (tp + fp / 2 + fn / 2)).mean()

    theirs = stats.bootstrap(
        (np.arange(80),), lambda i: pq(second[i]) - pq(first[i]), method="percentile", rng=rng
    )
    ours = PairedBootstrap(first, second).over(np.ones(3, bool))
    assert ours.change == pytest.approx(pq(second) - pq(first))
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval, abs=0.004)


def test_two_runs_are_compared_by_class_and_by_image(data, tmp_path):
    first = segment(data, tmp_path / "a")
    edit_json(data.results, lambda results: [r.update(score=0.0) for r in results if r["image_id"] == 4])
    second = segment(data, tmp_path / "b")
    result = compare(tmp_path / "a", tmp_path / "b")
    things = result.groups["Things"]
    assert (things.first, things.second) == pytest.approx(
        (first["pq"]["Things"]["pq"], second["pq"]["Things"]["pq"])
    )
    assert things.low < things.change < 0 <= things.high
    assert [(change.file_name, change.second) for change in result.changed_most] == [("4.png", 0)]
    assert {name for name, _ in result.classes} == {"person", "car", "dog", "background"}
    shown = lsegment("compare", tmp_path / "a", tmp_path / "b")
    assert shown.returncode == 0 and f"{100 * things.change:+.2f}" in shown.stdout and "4.png" in shown.stdout
    same = compare(tmp_path / "a", tmp_path / "a")
    assert (same.groups["All"].low, same.groups["All"].high, same.changed_most) == (0, 0, [])


def test_runs_over_other_images_or_truth_are_refused(data, tmp_path):
    segment(data, tmp_path / "a")
    segment(data, tmp_path / "fewer", limit=5)
    segment(make_dataset(tmp_path / "other", seed=1), tmp_path / "same ids")
    edit_json(data.truth, lambda truth: truth["annotations"][2]["segments_info"][1].update(iscrowd=1))
    segment(data, tmp_path / "relabelled")
    edit_json(data.truth, lambda truth: truth.pop("annotations"))
    segment(data, tmp_path / "no truth")
    for other, cause in {
        "fewer": "only the first has 6.png",
        "same ids": "the content of 1.png differs",
        "relabelled": "different truth, as for 3.png",
        "no truth": "has no PQ",
        "nowhere": "not an lsegment run",
    }.items():
        with pytest.raises(InputError, match=cause):
            compare(tmp_path / "a", tmp_path / other)
