import json
import re
import shutil
import subprocess
import sys

import pytest
import typer

from lsegment.cli.main import app
from lsegment.pipeline.overrides import dotted_keys
from lsegment.pipeline.recipe import SHIPPED, Recipe, load_recipe
from lsegment.selection.registry import SELECTORS, selector_class
from tests.manual.pages import PAGES, commands
from tests.support import ROOT, lsegment, make_dataset, needs_opengl

TEXT = {page: (ROOT / "docs" / page).read_text() for page in PAGES}


@pytest.mark.parametrize("call", [call for page in PAGES for call in commands(page)], ids=" ".join)
def test_every_command_has_known_options_and_keys(call):
    command, words = typer.main.get_command(app), list(call)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    given = command.make_context("lsegment", words).params
    if (SHIPPED / f"{given.get('recipe')}.yaml").exists():
        assert load_recipe(
            given["recipe"], given["assignments"] or (), {"selector.name": given.get("selector")}
        )


def test_every_recipe_key_is_described_and_every_link_leads_somewhere():
    keys = [
        *dotted_keys(Recipe),
        *(key for name in SELECTORS for key in dotted_keys(selector_class(name).settings_class)),
    ]
    everything = "".join(TEXT.values())
    assert [key for key in keys if not re.search(rf"[`.]{key.rpartition('.')[2]}[`.]", everything)] == []
    for page, text in TEXT.items():
        for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
            target = (ROOT / "docs" / page).parent / (file or page.removeprefix("../"))
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ], page


def follow(folder, *pages):
    call = [sys.executable, ROOT / "tests/manual/follow.py", *pages]
    done = subprocess.run(call, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


@pytest.mark.ray
@needs_opengl
def test_the_pages_on_shapes_go_from_rendering_to_own_models(tmp_path):
    follow(tmp_path, "scenes.md", "counting.md", "pop.md")
    for run in ("dsa", "own", "pop"):
        assert json.loads((tmp_path / "runs" / run / "run.json").read_text())["counting"]["images"] == 3
    assert all(
        (tmp_path / each / "report.html").exists() for each in ("models/decoder", "sweeps/dsa", "runs/own")
    )


@pytest.mark.ray
def test_the_readme_and_the_pages_on_results_run_on_photos(tmp_path):
    data = make_dataset(tmp_path / "val", count=4)
    (tmp_path / "photos").mkdir()
    shutil.copy(data.images / "1.png", tmp_path / "photos")
    follow(tmp_path, "../README.md", "tuning.md", "outputs.md", "report.md", "export.md")
    assert (tmp_path / "runs/tuned/panoptic/1.png").exists() and (
        tmp_path / "exports/yolo/data.yaml"
    ).exists()


@pytest.mark.ray
def test_the_demo_beats_its_baseline_and_leaves_other_runs_alone(tmp_path):
    done = lsegment("demo", "--output", tmp_path / "demo", env={"HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"})
    assert done.returncode == 0 and "nms (baseline)" in done.stdout, done.stderr
    manifest = json.loads((path := tmp_path / "demo/run.json").read_text())
    assert manifest["counting"]["labels"]["accuracy"] > manifest["baseline"]["counting"]["labels"]["accuracy"]
    assert "+photos" in (tmp_path / "demo/report.html").read_text()[:512]
    path.write_text(json.dumps(manifest | {"notes": []}))
    assert "not the demo's" in lsegment("demo", "--output", tmp_path / "demo").stderr
