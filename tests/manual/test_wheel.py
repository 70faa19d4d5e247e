import subprocess
import sys
import zipfile

from tests.support import ROOT


def test_the_wheel_holds_one_name_and_plans_the_demo_beside_a_users_own_pipelines(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel], site = tmp_path.glob("*.whl"), tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["lsegment"]
    for name in ("weights", "report", "demo_scenes"):
        assert {path.name for path in (site / "lsegment" / name).iterdir()} >= {
            path.name for path in (ROOT / "lsegment" / name).iterdir() if path.name != "__pycache__"
        }

    (site / "pipelines").mkdir()
    (site / "pipelines/shapes.yaml").write_text("not: ours")
    call = [
        "segment",
        "lsegment/demo_scenes/instances.json",
        "--recipe",
        "shapes",
        "--output",
        "run",
        "--dry-run",
    ]
    script = "import lsegment.cli.main as cli; print(cli.__file__); cli.main()"
    said = subprocess.check_output([sys.executable, "-c", script, *call], cwd=site, text=True)
    assert said.startswith(str(site)) and "48 images" in said
