import json

import numpy as np
import pytest
from PIL import Image

from lsegment.errors import InputError
from tests.support import edit_json, job_for, load_ids, rle, rows, save_ids, segment

SKY, ROAD = 300, 7


@pytest.fixture
def outdoors(data):
    """The truth's background becomes sky above row 20 and road below; labels/ says so too."""

    def split(truth):
        truth["categories"][-1:] = [
            {"id": SKY, "name": "sky", "isthing": 0},
            {"id": ROAD, "name": "road", "isthing": 0},
        ]
        for annotation in truth["annotations"]:
            path = data.folder / "panoptic" / annotation["file_name"]
            id_map = load_ids(path)
            id_map[20:][id_map[20:] == 1] = 99
            save_ids(path, id_map)
            annotation["segments_info"][0]["category_id"] = SKY
            annotation["segments_info"].append({"id": 99, "category_id": ROAD, "iscrowd": 0})

    edit_json(data.truth, split)
    labels = np.full((48, 64), ROAD, dtype=np.uint16)
    labels[:20], labels[0, :4], labels[1, :4] = (
        SKY,
        1,
        255,
    )  # A thing's id and an unknown one are passed over.
    (data.folder / "labels").mkdir()
    for number in range(1, 7):
        Image.fromarray(labels).save(data.folder / "labels" / f"{number}.png")
    results = [
        {"image_id": n, "category_id": c, "segmentation": rle(labels == c)}
        for n in range(1, 7)
        for c in (SKY, ROAD)
    ]
    (data.folder / "stuff.json").write_text(json.dumps(results))
    return data


def test_label_pngs_and_a_results_file_give_the_same_stuff_under_the_same_things(outdoors, tmp_path):
    plain = segment(outdoors, tmp_path / "plain")
    pngs = segment(outdoors, tmp_path / "pngs", f"stuff.labels={outdoors.folder}/labels", "stuff.min_area=10")
    results = segment(
        outdoors, tmp_path / "results", f"stuff.results={outdoors.folder}/stuff.json", "stuff.min_area=10"
    )
    assert pngs["pq"] == results["pq"] and pngs["pq"]["Things"] == plain["pq"]["Things"]
    assert pngs["pq"]["Stuff"]["n"] == 2 and pngs["pq"]["Stuff"]["pq"] > 0.8
    assert plain["pq"]["Stuff"]["n"] == 1 and plain["notes"] and not pngs["notes"]
    assert {c["name"] for c in pngs["categories"] if not c["isthing"]} == {"sky", "road"}


def test_stuff_below_the_minimum_area_becomes_void(outdoors, tmp_path):
    segment(outdoors, tmp_path / "run", f"stuff.labels={outdoors.folder}/labels", "stuff.min_area=1281")
    segments = [each for row in rows(tmp_path / "run") for each in row["segments"]]
    assert {each["category_id"] for each in segments} & {SKY, ROAD} == {ROAD}
    assert (load_ids(tmp_path / "run/panoptic/1.png")[:20] == 0).any()


def test_a_missing_or_misfit_label_png_fails_its_image(outdoors, tmp_path):
    (outdoors.folder / "labels/1.png").unlink()
    Image.new("L", (5, 5)).save(outdoors.folder / "labels/2.png")
    segment(outdoors, tmp_path / "run", f"stuff.labels={outdoors.folder}/labels")
    errors = [row["error"] for row in rows(tmp_path / "run")]
    assert "labels/1.png: no such file" in errors[0] and "5x5 pixels" in errors[1] and not any(errors[2:])


@pytest.fixture
def network(tmp_path):
    """A SegFormer that calls every pixel `Pavement`."""
    import transformers

    names = dict(enumerate(["sky", "Pavement", "person"]))
    sizes = {
        "hidden_sizes": [8] * 4,
        "depths": [1] * 4,
        "num_attention_heads": [1] * 4,
        "decoder_hidden_size": 8,
    }
    model = transformers.SegformerForSemanticSegmentation(
        transformers.SegformerConfig(id2label=names, **sizes)
    )
    model.decode_head.classifier.bias.data[1] = 100
    model.save_pretrained(tmp_path / "network")
    transformers.SegformerImageProcessor(size={"height": 64, "width": 64}).save_pretrained(
        tmp_path / "network"
    )
    return tmp_path / "network"


def test_a_networks_classes_are_matched_by_name_and_its_labels_cached(outdoors, network, tmp_path):
    settings = (f"stuff.model={network}", "stuff.min_area=1", f"cache_dir={tmp_path}/cache")
    unmatched = segment(outdoors, tmp_path / "a", *settings)
    assert "road" not in unmatched["counts"]["segments"] and "such as road" in unmatched["notes"][0]
    renamed = segment(outdoors, tmp_path / "b", *settings, "stuff.rename={pavement: road}")
    assert renamed["counts"]["segments"]["road"] == 6
    assert (unmatched["counts"]["computed"], renamed["counts"]["computed"]) == ({"stuff": 6}, {})


def test_stuff_needs_one_source_and_categories_to_go_to(data, network, tmp_path):
    for settings, cause in (
        ([f"stuff.model={network}"], "none of the model's classes"),
        ([f"stuff.labels={tmp_path}", f"stuff.model={network}"], "give one source"),
        ([f"stuff.labels={tmp_path}/nowhere"], "is not a folder"),
    ):
        with pytest.raises(InputError, match=cause):
            job_for(data.truth, tmp_path / "run", *settings, detections=data.results)
