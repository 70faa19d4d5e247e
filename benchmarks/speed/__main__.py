"""Every interface against a reference that is timed in the same run. Run it on a quiet machine.

    python -m benchmarks.speed [--sample COCO_SAMPLE/val] [GROUP ...]

Without the sample, which holds `images/`, `panoptic.json`, `panoptic/` and `detections.json`, the groups on
photographs are left out.
"""

import argparse
import importlib
import tempfile
from pathlib import Path

GROUPS = ("selection", "scoring", "fusion", "photos", "scenes", "training", "start", "readers", "tools")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--sample", type=lambda text: Path(text).absolute())
    options = parser.parse_args()
    print("| what | time | against | its time | ratio | aim |\n|---|---|---|---|---|---|")
    for name in options.groups or GROUPS:
        group = importlib.import_module(f"benchmarks.speed.{name}")
        if getattr(group, "NEEDS_SAMPLE", False) and not options.sample:
            continue
        with tempfile.TemporaryDirectory() as folder:
            for row in group.rows(Path(folder), options.sample):
                print(row, flush=True)


if __name__ == "__main__":
    main()
