"""KINS, Cityscapes, KITTI and YOLO: what is recognised, and the truth that is read."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lsegment.errors import InputError
from tests.datasets.layouts import KINS_CATEGORIES, SIZE, block, opened, outline, save, segments, write
from tests.support import job_for, rle, rows

RELEASES = {
    "first": {"segmentation": [outline(0, 0, 20, 10)], "inmodal_seg": rle(block(0, 0, 5, 10))},
    "2020": {"a_segm": [outline(0, 0, 20, 10)], "i_segm": [outline(0, 0, 5, 10)], "oco_id": 1},
}


def result(image_id, category_id, mask):
    return {"image_id": image_id, "category_id": category_id, "score": 0.9, "segmentation": rle(mask)}


def things_pq(source, tmp_path, results, *assignments):
    detections = write(tmp_path / "results.json", results)
    return job_for(source, tmp_path / "run", *assignments, detections=detections).run()["pq"]["Things"]["pq"]


def kins(root, name, release="first"):
    for half in ("training", "testing"):
        for number in (0, 1):
            save(root / half / "image_2" / f"{number}.png")
    images = [{"id": k, "file_name": f"{k}.png", "height": 20, "width": 30} for k in (0, 1)]
    annotations = [{"image_id": 0, "category_id": 4, **RELEASES[release]}]
    return write(root / name, {"images": images, "annotations": annotations, "categories": KINS_CATEGORIES})


@pytest.mark.parametrize("release", RELEASES)
def test_kins_truth_is_the_visible_mask_on_background(release, tmp_path):
    source = kins(tmp_path / "kins", "instances_train.json", release)
    dataset, records = opened(source)
    assert segments(dataset, records[0]) == [("background", 550, False), ("car", 50, False)]
    assert segments(dataset, records[1]) == [("background", 600, False)]
    assert things_pq(source, tmp_path, [result(0, 4, block(0, 0, 5, 10))]) == 1
    with pytest.raises(InputError, match="amodal"):
        opened(source, format="coco")


@pytest.mark.parametrize(
    ("name", "half"),
    [
        ("instances_train.json", "training"),
        ("instances_val.json", "testing"),
        ("annotations/update_train_2020.json", "training"),
        ("update_test_2020.json", "testing"),
    ],
)
def test_kins_finds_its_half_of_kitti(name, half, tmp_path):
    source = kins(tmp_path, name)
    for settings in ({}, {"images": str(tmp_path)}):
        assert opened(source, **settings)[1][0].path == str(tmp_path / half / "image_2/0.png")


def test_kins_does_not_guess_the_half_of_a_renamed_file(tmp_path):
    source, images = kins(tmp_path, "my_val.json"), tmp_path / "training/image_2"
    with pytest.raises(InputError, match="--images"):
        opened(source)
    assert opened(source, images=str(images))[1][0].path == str(images / "0.png")


def street_labels(values):
    """Six upright bands of 100 pixels."""
    return np.repeat(np.array([values] * SIZE[0], dtype=np.uint16), 5, axis=1)


@pytest.fixture
def cityscapes(tmp_path):
    for split in ("train", "val", "test"):
        name = f"{split}/ulm/{split}_000000_000019"
        save(tmp_path / f"city/leftImg8bit/{name}_leftImg8bit.png")
        labels = street_labels([26000, 26001, 24, 7, 4, 29000])  # The last two: static, and a caravan.
        save(tmp_path / f"city/gtFine/{name}_gtFine_instanceIds.png", labels)
    return tmp_path / "city"


@pytest.mark.parametrize("inside", ["", "leftImg8bit/val", "gtFine/val", "leftImg8bit/val/ulm"])
def test_cityscapes_has_crowds_void_and_stuff(cityscapes, inside):
    dataset, [record] = opened(cityscapes / inside)
    assert record.image_id == "val_000000_000019"
    cars = [("car", 100, False)] * 2
    assert segments(dataset, record) == [*cars, ("person", 100, True), ("road", 100, False)]


def test_cityscapes_splits(cityscapes, tmp_path):
    assert opened(cityscapes, training=True)[1][0].image_id.startswith("train")
    assert not opened(cityscapes, split="test")[0].has_truth
    with pytest.raises(InputError, match="one of test, train, val"):
        opened(cityscapes, split="vall")
    found = [result("val_000000_000019", 26, block(x, 0, x + 5, 20)) for x in (0, 5)]
    assert things_pq(cityscapes, tmp_path, found) == 1


def test_kitti_joins_the_instances_of_stuff(tmp_path):
    root = tmp_path / "kitti"
    for half in ("training", "testing"):
        save(root / half / "image_2/000000_10.png")
    values = [26 * 256 + 1, 26 * 256 + 2, 26 * 256, 11 * 256 + 1, 11 * 256 + 2, 0]
    labels = save(root / "training/instance/000000_10.png", street_labels(values))
    for source in (root, root / "training"):
        dataset, [record] = opened(source)
        cars = [("car", 100, False), ("car", 100, False), ("car", 100, True)]
        assert segments(dataset, record) == [("building", 200, False), *cars]
    assert not opened(root, split="testing")[0].has_truth
    assert things_pq(root, tmp_path, [result("000000_10", 26, block(0, 0, 5, 20))]) == pytest.approx(2 / 3)
    save(labels, np.full(SIZE, 26, dtype=np.uint8))
    with pytest.raises(InputError, match="pixel value 26"):
        dataset.truth(record, SIZE)


POLYGON = "1 0 0 0.5 0 0.5 0.5 0 0.5"
DOG = [("background", 450, False), ("dog", 150, False)]


def yolo(root, description="names: [cat, dog]", images="images", label=POLYGON):
    for name in ("007.jpg", "empty.png"):
        save(root / images / name)
    write(root / images.replace("images", "labels") / "007.txt", label)
    write(root / "data.yaml", description)
    return root


@pytest.mark.parametrize(
    ("description", "images"),
    [
        ("names: [cat, dog]", "images"),
        ("names: {1: dog, 0: cat}", "images/val"),
        ("names: [cat, dog]\npath: /elsewhere/pets\ntrain: images/train\nval: images/val", "images/val"),
        ("names: [cat, dog]\nnc: 2\ntrain: ../train/images\nval: ../valid/images", "valid/images"),
        ("names: [cat, dog]\nval: ['images\\val']", "images/val"),
        ("names: [cat, dog]\nval: val.txt", "images/val"),
    ],
)
def test_yolo_layouts(description, images, tmp_path):
    root = yolo(tmp_path, description, images)
    write(root / "val.txt", "./images/val/007.jpg\r\n./images/val/empty.png\r\n")
    for source in (root, root / "data.yaml"):
        dataset, records = opened(source)
        assert [record.image_id for record in records] == [7, "empty"]
        assert [segments(dataset, record) for record in records] == [DOG, [("background", 600, False)]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_yolo_files_from_any_editor(encoding, tmp_path):
    root = yolo(tmp_path)
    (root / "data.yaml").write_text("names:\r\n- chaté\r\n- dog\r\n", encoding=encoding)
    (root / "labels/007.txt").write_text("\r\n1.0\t0 0 0,5 0 0.5 5e-1 0 .5 \r\n\r\n", encoding=encoding)
    dataset, records = opened(root)
    assert dataset.categories[0].name == "chaté"
    assert segments(dataset, records[0]) == DOG


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 0.5 0.5 0.2 0.2", "a box"),
        ("2 0 0 1 0 1 1", "class 2"),
        ("1 0 0 15 0 15 10", "15 is not a share"),
        ("1 0 0 1 0 1 1 0.93", "7 numbers"),
        ("dog 0 0 1 0 1 1", "'dog' is not a number"),
    ],
)
def test_yolo_names_a_bad_line(line, cause, tmp_path):
    dataset, records = opened(yolo(tmp_path, label=f"{POLYGON}\n{line}"))
    with pytest.raises(InputError, match=f"007.txt, line 2: {cause}"):
        dataset.truth(records[0], SIZE)


def test_yolo_results_say_where_their_categories_start(tmp_path):
    root, found = yolo(tmp_path / "pets"), [result(7, 2, block(0, 0, 15, 10))]
    with pytest.raises(InputError, match="first_class_id"):
        things_pq(root, tmp_path, found)
    assert things_pq(root, tmp_path, found, "dataset.first_class_id=1") == 1
    assert [row["status"] for row in rows(tmp_path / "run")] == ["ok", "ok"]
    write(root / "labels/empty.txt", POLYGON)
    with pytest.raises(InputError, match="1 image changed"):
        things_pq(root, tmp_path, found, "dataset.first_class_id=1")


def test_yolo_labels_are_not_ignored_for_want_of_names(tmp_path):
    with pytest.raises(InputError, match="it needs `names`"):
        opened(yolo(tmp_path, description=""))


def test_stray_files_leave_a_folder_plain(tmp_path):
    save(tmp_path / "images/a.jpg")
    write(tmp_path / "data.yaml", "names: [cat]")
    write(tmp_path / "table.parquet", "")
    dataset, records = opened(tmp_path)
    assert [record.file_name for record in records] == ["images/a.jpg"] and not dataset.has_truth
    with pytest.raises(InputError, match="has no split 'val'"):
        opened(tmp_path, split="val")


def test_every_format_reads_the_same_from_s3(bucket, cityscapes):
    root = cityscapes.parent
    kins(root / "kins", "instances_val.json")
    yolo(root / "yolo", "names: [cat, dog]\npath: /elsewhere\nval: ../valid/images", "valid/images")
    image = save(root / "kitti/image_2/0.png")
    save(root / "kitti/instance/0.png", street_labels([26 * 256 + 1] * 6))
    (root / "table").mkdir()
    pq.write_table(pa.table({"jpg": [image.read_bytes()] * 3}), root / "table/0.parquet", row_group_size=2)
    url = bucket.upload(root, "data")

    def content(source):
        dataset, records = opened(source)
        return type(dataset), [
            (r.image_id, r.file_name, dataset.image_bytes(r), dataset.has_truth and segments(dataset, r))
            for r in records
        ]

    sources = ["city", "kins/instances_val.json", "yolo", "kitti", "table"]
    remote = [content(f"{url}/{source}") for source in sources]
    assert remote == [content(root / source) for source in sources]
    assert [kind.__name__ for kind, _ in remote] == ["Cityscapes", "Kins", "Yolo", "Kitti", "Parquet"]
