"""From rendering to Tables 5.3 and 5.4 on the street scenes: train all four models, tune, and score.

    python benchmarks/street.py FOLDER

Each step resumes, so the same command again goes on where it stopped.
"""

import json
import sys
from pathlib import Path

from commands import lsegment
from thesis_tables import KEEP_ALL, print_tables


def main(folder: Path) -> None:
    scenes, more = folder / "scenes", folder / "more-scenes"
    lsegment("render", "--output", scenes, sets=["splits=[street-train, street-val, street-test]"])
    # The selector must learn from the mistakes that the detector makes on scenes that are new to it.
    lsegment("render", "--output", more, sets=["seed=1", "splits=[street-train]", "scenes.street-train=400"])
    shared = [f"cache_dir={folder / 'cache'}", f"detector.model={folder / 'detector'}"]
    for kind, data in (("detector", scenes), ("generative", scenes), ("selector", more)):
        source = data / "street-train/instances.json"
        lsegment("train", kind, source, "--recipe", "street", "--output", folder / kind, sets=shared)

    models = {"dsam": "generative", "mpps": "generative", "posterior": "selector"}
    plain = {
        name: [f"selector.name={name}", f"selector.model={folder / kind}"] for name, kind in models.items()
    }
    tuned = {}
    for name in ("dsam", "mpps"):
        sweep, source = folder / f"sweep-{name}", scenes / "street-val/instances.json"
        search = ["tune.report_share=0.02", "tune.trials=100"]
        lsegment("tune", source, "--recipe", "street", "--output", sweep, sets=shared + plain[name] + search)
        for each, result in json.loads((sweep / "summary.json").read_text())["results"].items():
            best = [f"selector.{key}={json.dumps(value)}" for key, value in result["settings"].items()]
            tuned[each] = plain.get(each, [f"selector.name={each}"]) + best

    rows = dict(KEEP_ALL)
    for name in ("heuristic", "dsam", "mpps", "posterior"):
        if name in plain:
            rows[f"`{name}`"] = plain[name]
        if name in tuned:
            rows[f"`{name}`, tuned"] = [
                each for each in tuned[name] if not each.startswith("selector.order=")
            ]
    rows["`heuristic`, tuned with its order"] = tuned["heuristic"]
    rows["`posterior`, by likelihood"] = [*plain["posterior"], "selector.order=likelihood"]
    print_tables(str(scenes / "street-test/instances.json"), "street", shared, rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
