"""Run pages' commands in the working folder, cut down in size, in one process with one Ray.

Other tests take `segment` and `train detector` through Ray, so here they run without its start-up costs.
"""

import sys

from lsegment.cli.main import main
from lsegment.distributed import segment, train_detector
from lsegment.distributed.session import ray_session
from lsegment.pipeline.job import in_process
from tests.manual.pages import commands

SMALLER = {
    "render": ["splits=[train, val, test]", "scenes={train: 20, val: 6, test: 3}"],
    "train": ["detector_training.epochs=1", "generative.decoder.epochs=2", "resources.threads=1"],
    "tune": ["tune.trials=3", "cache_dir=cache"],
    "segment": ["cache_dir=cache", "detector.short_side=200", "detector.mask_side=128"],
}

segment.on_ray = in_process
train_detector.train_detector = lambda job, watcher: job.run()
with ray_session():
    for call in (call for page in sys.argv[1:] for call in commands(page)):
        if "fresh" in " ".join(call) or "s3://" in " ".join(call) or call == ["demo"]:
            continue
        print("$", *call, flush=True)
        try:
            main([*call, *(f"--set={each}" for each in SMALLER.get(call[0], []))])
        except SystemExit as stopped:
            if stopped.code:
                raise
