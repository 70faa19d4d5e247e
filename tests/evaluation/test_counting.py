import json
from collections import Counter

import numpy as np
import pytest

from lsegment.evaluation.amodal import count_amodal
from lsegment.evaluation.counting import counted
from lsegment.structures import Amodal, Mask
from tests.support import edit_json, make_dataset, rows, segment


def test_the_example_of_the_thesis():
    assert counted(np.array([1, 2, 2]), np.array([1, 1, 2])) == (True, False)
    assert counted(np.array([1, 2, 2]), np.array([2, 1, 2])) == (True, True)
    assert counted(np.array([1]), np.zeros(0, dtype=int)) == (False, False)


def test_a_run_gives_both_accuracies_and_its_baseline_as_a_run_of_its_own_would(tmp_path):
    data = make_dataset(tmp_path / "data", count=20)
    edit_json(data.truth, lambda truth: truth["annotations"][0]["segments_info"][-1].update(iscrowd=1))
    (data.images / "2.png").unlink()
    manifest = segment(data, tmp_path / "run", "selector=nms")

    def things(path):
        annotations = json.loads(path.read_text())["annotations"]
        return {
            a["image_id"]: Counter(s["category_id"] for s in a["segments_info"] if s["category_id"] != 201)
            for a in annotations
        }

    true, found = things(data.truth), things(tmp_path / "run/panoptic.json")
    pairs = [(true[i], found.get(i, Counter())) for i in range(2, 21)]
    for name, right in (
        ("count", [a.total() == b.total() for a, b in pairs]),
        ("labels", [a == b for a, b in pairs]),
    ):
        expected = {"accuracy": np.mean(right), "standard_error": np.std(right) / 19**0.5}
        assert manifest["counting"][name] == pytest.approx(expected) and 0 < np.mean(right) < 1
    assert rows(tmp_path / "run")[0]["count_right"] is None
    alone = segment(data, tmp_path / "alone")
    assert manifest["baseline"] == {"pq": alone["pq"], "counting": alone["counting"]}
    assert alone["baseline"] is None


def test_amodal_counts():
    def bar(start, end):
        return Mask.from_box([start, 0, end, 1], (1, 40))

    whole = (bar(0, 10), bar(8, 18), bar(16, 26))
    truth = Amodal((1, 40), np.ones(3), (bar(0, 10), bar(10, 18), bar(18, 26)), whole)
    assert count_amodal(truth, whole) == (3, 3, 2, 2)
    assert count_amodal(truth, [whole[1], bar(0, 8), whole[2]]) == (3, pytest.approx(2.8), 2, 1)
    assert count_amodal(truth, [bar(30, 40), whole[0]]) == (3, 1, 2, 0)
    assert count_amodal(truth, []) == (3, 0, 2, 0)
