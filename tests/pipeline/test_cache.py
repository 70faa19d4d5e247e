import itertools
import os
import shutil

import pytest
from PIL import Image

from lsegment.errors import InputError
from lsegment.pipeline.preview import preview
from lsegment.storage.cache import Cache
from tests.occlusion.test_depth_network import dpt_hybrid
from tests.support import job_for, lsegment, results_of, snapshot
from tests.toys import DETECTOR


@pytest.fixture
def night(data, tmp_path):
    numbers = itertools.count()
    return lambda *settings: job_for(
        data.truth, tmp_path / f"night-{next(numbers)}", *DETECTOR, f"cache_dir={tmp_path}/cache", *settings
    )


def computed(job):
    return job.run()["counts"]["computed"]


def entries(tmp_path):
    return sorted((tmp_path / "cache").rglob("*.zst"))


def test_each_stage_is_spared_unless_something_touched_it(night, data, tmp_path):
    import transformers

    config, processor = dpt_hybrid()
    for part in (transformers.AutoModelForDepthEstimation.from_config(config), processor):
        part.save_pretrained(tmp_path / "depth")
    call = ["selector.name=mpps", "occlusion.method=network", f"occlusion.model={tmp_path}/depth"]

    assert computed(night(*call)) == {"candidates": 6, "depth": 6, "evidence": 6}
    cached, fresh = night(*call, "selector.sigma=0.5"), night(*call, "selector.sigma=0.5", "cache_dir=null")
    assert computed(cached) == {}
    fresh.run()
    assert results_of(cached.folder.path) == results_of(fresh.folder.path)

    other = night(*call, "selector.name=dsam")
    assert preview(other)[1].startswith("  6 need only the selector's networks")
    assert computed(other) == {"evidence": 6}

    (data.images / "1.png").touch()
    Image.open(data.images / "2.png").rotate(180).save(data.images / "2.png")
    assert computed(night(*call)) == {"candidates": 1, "depth": 1, "evidence": 1}
    assert computed(night(*call, "detector.options.tolerance=10"))["candidates"] == 6


def test_a_dry_run_says_what_the_cache_lacks_and_changes_nothing(night, data, tmp_path):
    night().run()
    Image.open(data.images / "2.png").rotate(180).save(data.images / "2.png")
    (data.images / "3.png").write_bytes(b"")
    before = snapshot(tmp_path)
    said = "\n".join(preview(night()))
    assert all(
        words in said for words in ("1 need the detector", "4 need no network", "1 would fail", "3.png")
    )
    assert snapshot(tmp_path) == before


def test_a_damaged_or_deleted_cache_costs_only_time(night, tmp_path):
    (first := night()).run()
    cut, flipped, emptied, *_ = entries(tmp_path)
    cut.write_bytes(cut.read_bytes()[:-9])
    flipped.write_bytes(flipped.read_bytes()[:-20] + bytes(20))
    emptied.write_bytes(b"")
    assert computed(second := night()) == {"candidates": 3}
    shutil.rmtree(tmp_path / "cache")
    assert computed(night()) == {"candidates": 6}
    assert results_of(second.folder.path) == results_of(first.folder.path)


def test_pruning_takes_the_least_recently_used_and_only_entries(night, data, tmp_path):
    night().run()
    (tmp_path / "cache/candidates/notes.txt").write_text("mine")
    for entry in entries(tmp_path):
        os.utime(entry, (0, 0))
    job_for(data.images / "1.png", tmp_path / "one", *DETECTOR, f"cache_dir={tmp_path}/cache").run()
    cache, total = Cache(f"{tmp_path}/cache"), sum(entry.stat().st_size for entry in entries(tmp_path))
    assert cache.prune(None, total - 1)[0] == 1
    assert "Deleted 4 entries" in lsegment("prune", "--days", 1, "--set", f"cache_dir={cache.folder}").stdout
    assert computed(night()) == {"candidates": 5}
    assert cache.prune(None, 0) == (6, total, 0)
    assert (tmp_path / "cache/candidates/notes.txt").exists()
    with pytest.raises(InputError, match="not an lsegment cache"):
        Cache(str(data.folder)).prune(0, 0)


def test_a_cache_among_photos_does_not_hide_them_from_later_listings(data, tmp_path):
    job_for(data.images, tmp_path / "first", *DETECTOR, f"cache_dir={data.images}").run()
    shutil.rmtree(data.folder / "panoptic")
    assert job_for(data.folder, tmp_path / "second", *DETECTOR).backlog.total == 6
