import subprocess
import sys

import pytest

from lsegment.cli.main import main
from tests.support import ROOT

SPY = """
import sys
from lsegment.cli.main import main
try:
    main(sys.argv[1:])
finally:
    print(*sorted({"torch", "ray"} & sys.modules.keys()), end="")
"""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nowhere", "nowhere: no such file or folder"),
        ("{truth} --detections nowhere.json", "nowhere.json: no such file"),
        ("{truth} --detections {results} --images nowhere", "nowhere: no such folder of images"),
        ("{results}", "give a results file with --detections"),
        ("{images} --detections {results}", "holds only numbers"),
        ("{truth} --detections {results} --detector a/b", "not both"),
        ("{truth} --detections {results} --selector mpp", "unknown selector 'mpp'"),
        ("{truth} --detections {results} --selector mpps --model {images}", "not a model folder"),
        ("{truth} --detections {results} --selector heuristic --model {images}", "heuristic takes no model"),
        ("{truth} --selector mpps --set selector.sgima=1", "did you mean selector.sigma?"),
        ("{truth} --selector mpps --set sigma=1", "did you mean selector.sigma?"),
        ("{truth} --selector mpps --set selector.sigma=-1", "selector.sigma: Input should be greater than 0"),
        ("{truth} --set device", "expected KEY=VALUE"),
        ("{truth} --recipe cocoa", "no such recipe"),
        ("{images} --detector nowhere.pth", "nowhere.pth"),
    ],
)
def test_a_wrong_call_is_refused_in_a_line(arguments, cause, data, tmp_path, capsys):
    filled = arguments.format(truth=data.truth, results=data.results, images=data.images).split()
    with pytest.raises(SystemExit) as stopped:
        main(["segment", *filled, "--output", str(tmp_path / "run")])
    [line] = capsys.readouterr().err.splitlines()
    assert stopped.value.code == 2 and cause in line
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "arguments", ["segment nowhere --output out", "train generative nowhere --output out"]
)
def test_a_refusal_imports_neither_torch_nor_ray(arguments):
    done = subprocess.run(
        [sys.executable, "-c", SPY, *arguments.split()], capture_output=True, text=True, cwd=ROOT
    )
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize(
    "name",
    [
        "segment",
        "demo",
        "render",
        "report",
        "export",
        "tune",
        "evaluate",
        "compare",
        "promote",
        "prune",
        "train generative",
        "train selector",
        "train detector",
    ],
)
def test_help_gives_an_example(name, capsys):
    with pytest.raises(SystemExit) as stopped:
        main([*name.split(), "--help"])
    assert stopped.value.code == 0 and f"Example: lsegment {name}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("script", "name"), [("segment_dataset", "segment"), ("tune_selection", "tune"), ("train_model", "train")]
)
def test_a_job_script_is_its_command(script, name):
    done = subprocess.run(
        [sys.executable, f"jobs/{script}.py", "--help"], capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0 and done.stdout.startswith(f"Usage: lsegment {name} ")
