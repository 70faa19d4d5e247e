import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from lsegment.datasets.segmentation import format_mask
from lsegment.report.folders import write_report
from lsegment.storage.models import ModelFolder
from lsegment.structures import Mask
from tests.report.pages import HOSTILE
from tests.support import edit_json, load_ids, rows, segment

ON_SCREEN = """([x, y]) => {
    const point = new DOMPoint(x, y).matrixTransform(document.querySelector("#stage svg").getScreenCTM());
    return [point.x, point.y];
}"""
FILLED = """([counts, height, width]) => {
    const path = new Path2D(outline(counts, height).path), context = new OffscreenCanvas(1, 1).getContext("2d");
    const row = (y) => [...Array(width).keys()].map((x) => context.isPointInPath(path, x + 0.5, y + 0.5, "evenodd"));
    return Array.from({ length: height }, (_, y) => row(y));
}"""


def press(page, group, name):
    page.locator(group).get_by_role("button", name=name).dispatch_event("click")


def test_views_switch_and_a_click_explains_a_candidate(data, tmp_path, open_page):
    run = tmp_path / "run"
    segment(data, run, limit=1)
    page, [image], candidates = (
        open_page(write_report(str(run), photos=True).path),
        rows(run),
        rows(run, "candidates"),
    )
    shapes = page.locator("#stage .shapes .shape")
    true_segments = json.loads(data.truth.read_text())["annotations"][0]["segments_info"]
    drawn = {"photo": 0, "truth": len(true_segments), "candidates": 9, "result": len(image["segments"])}
    for view, count in drawn.items():
        press(page, "#views", view)
        assert (shapes.count(), page.locator("#stage image").count()) == (count, 1)

    kept = next(row for row in candidates if row["segment_id"])
    y, x = np.median(np.argwhere(load_ids(run / image["png"]) == kept["segment_id"]), axis=0).tolist()
    spot = page.evaluate(ON_SCREEN, [x + 0.5, y + 0.5])
    page.mouse.click(*spot)
    detail = page.inner_text("#detail")
    assert f"Candidate {kept['candidate']}," in detail and "kept" in detail and "already taken" in detail

    press(page, "#views", "candidates")
    page.mouse.click(*spot)
    assert "dropped" in page.inner_text("#detail h3")  # Its duplicate lies beneath it.
    press(page, "#legend", "dropped")
    assert shapes.count() == image["selected"]
    page.locator("#candidates button").last.dispatch_event("click")
    assert "is below min_score 0.5" in page.inner_text("#detail .reason")

    press(page, "#views", "errors")
    things = [entry for entry in image["pq_counts"] if entry["floor"] == 0 and entry["category_id"] != 201]
    for verdict, key in (("matched", "tp"), ("false", "fp"), ("missed", "fn")):
        assert page.locator(f"#stage .shapes .{verdict}:not(.stuff)").count() == sum(e[key] for e in things)

    noise = np.random.default_rng(0).random((19, 23))
    for array in (noise < 0.5, noise < 0.95, noise < 2, noise < 0):
        counts = format_mask(Mask.from_array(array))["counts"]
        assert page.evaluate(FILLED, [counts, *array.shape]) == array.tolist()


def test_hostile_names_stay_text(data, tmp_path, open_page):
    def rename(truth):
        for category in truth["categories"][:3]:
            category["name"] = f"</script>{category['id']}{HOSTILE}"
        truth["images"][0]["file_name"], truth["images"][1]["file_name"] = f"{HOSTILE}.png", f"{HOSTILE}.jpg"

    edit_json(data.truth, rename)
    (data.images / "1.png").rename(data.images / f"{HOSTILE}.png")
    segment(data, run := tmp_path / HOSTILE, "selector.min_score=0.3", limit=2)
    page = open_page(write_report(str(run)).path)
    for view in ("candidates", "result", "truth", "errors"):
        press(page, "#views", view)
    page.locator("#candidates button").first.dispatch_event("click")
    for place in ("h1", "#caption", "#detail h3", "#quality .sortable", "#failures"):
        assert HOSTILE in page.text_content(place)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.locator("#views button").first.is_disabled()

    page.locator("#quality .sortable").get_by_role("button", name="PQ").dispatch_event("click")
    figures = list(map(float, page.locator("#quality .sortable td b").all_inner_texts()))
    assert figures == sorted(figures) and len(set(figures)) > 1


def test_a_run_without_its_source_shows_boxes_and_results(data, tmp_path, open_page):
    segment(data, tmp_path / "run", limit=2)
    shutil.rmtree(data.folder)
    page = open_page(write_report(str(tmp_path / "run"), photos=True).path)
    assert page.locator("#views button:enabled").all_text_contents() == ["candidates", "result"]
    press(page, "#views", "candidates")
    assert page.locator("#stage .shapes .shape").count() == 9
    assert "No masks of candidates, only boxes" in page.inner_text("#images .warning")


def test_a_training_has_a_curve_for_each_stage_and_its_sheet(tmp_path, open_page):
    history = [
        {"stage": stage, "epoch": epoch, "training": sign * epoch, "validation": value}
        for stage, sign in ((HOSTILE, -1.0), ("flow", 1.0))
        for epoch, value in enumerate([5.0, 3.0, float("nan"), 4.0], start=1)
    ]
    about = {"history": history, "categories": [{"id": 1, "name": HOSTILE}], "notes": [HOSTILE]}
    ModelFolder.write(str(tmp_path), "generative", about, {"decoder": {"w": np.zeros(1)}})
    Image.new("RGB", (90, 30)).save(tmp_path / "sheet.png")
    page = open_page(write_report(str(tmp_path)).path)
    captions = page.locator(".chart figcaption > *").all_text_contents()
    assert captions == [HOSTILE, "lowest 3, at epoch 2", "flow", "highest 5, at epoch 1"]
    assert page.locator(".chart polyline").count() == 4
    assert page.locator("img").evaluate("image => image.naturalWidth") == 90


def test_a_sweep_has_a_plot_for_each_parameter(tmp_path, open_page):
    trials = [
        {"trial": k, "selector": "mpps", "score": k / 10, "sigma": 0.5**k, "order": [None, HOSTILE][k % 2]}
        for k in range(8)
    ]
    pq.write_table(pa.Table.from_pylist(trials), tmp_path / "trials.parquet")
    scores = {"tune_score": 0.7, "report_score": 0.6, "untuned_report_score": 0.5}
    summary = {
        "selector": "mpps",
        "baseline": "mpps",
        "objective": "count",
        "trials": 8,
        "images": {"tune": 3, "report": 3, "fitted": 0},
        "results": {"mpps": {"trial": 7, "settings": {"sigma": 0.5**7, "order": HOSTILE}, **scores}},
        "notes": [],
    }
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    page = open_page(write_report(str(tmp_path)).path)
    assert page.locator(".chart b").all_text_contents() == ["sigma", "order", "The search"]
    assert page.locator(".chart .dots circle").count() == 3 * 8
    assert all(text in page.text_content("main") for text in ("count right", "sigma (log scale)", HOSTILE))
