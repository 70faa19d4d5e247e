import itertools
import traceback

import pytest

from lsegment.errors import InputError, RunError
from lsegment.storage import files, s3
from lsegment.storage.claim import claimed
from tests.processes import free_port
from tests.servers import KEY, SECRET, aws_settings, leaks, use_only
from tests.support import job_for, lsegment, results_of, rows, segment
from tests.toys import DETECTOR, flags

BROKEN, THROTTLED = (500, "InternalError"), (503, "SlowDown")


def at_first(*faults):
    remaining = iter(faults)
    return lambda method, path: next(remaining, None)


def test_a_listing_of_more_than_a_page_is_whole(bucket):
    names = [f"{k:04d}.png" for k in range(1005)]
    for name in [*names, "sub/1.png"]:
        bucket.put(f"many/{name}", b"x")
    assert files.names_in(f"{bucket.url}/many") == [*names, "sub"]
    assert files.Stamps().of(f"{bucket.url}/many/1004.png")
    files.remove(f"{bucket.url}/many")
    assert bucket.names() == []


def test_throttling_and_passing_errors_are_ridden_out_even_between_pages(flaky_bucket):
    for name in "abc":
        flaky_bucket.put(f"in/{name}", name.encode())
    flaky_bucket.faults.rule = at_first(THROTTLED, BROKEN)
    assert files.read_bytes(f"{flaky_bucket.url}/in/a") == b"a"
    flaky_bucket.faults.rule = at_first(THROTTLED)
    files.write_bytes(f"{flaky_bucket.url}/in/d", b"d")
    flaky_bucket.faults.rule = at_first(None, THROTTLED)
    assert [name for name, _ in s3.listing(f"{flaky_bucket.url}/in", page=2)] == list("abcd")


def test_a_claim_whose_answer_is_lost_is_still_won(flaky_bucket):
    lost = at_first(BROKEN)
    flaky_bucket.faults.rule = lambda method, path: method == "PUT" and lost(method, path)
    flaky_bucket.faults.after_the_fact = True
    with claimed(f"{flaky_bucket.url}/run", 60) as claim:
        assert claim.is_held()


@pytest.mark.parametrize("fault", [BROKEN, THROTTLED, (400, "ExpiredToken"), (403, "SignatureDoesNotMatch")])
def test_retries_end_and_the_error_gives_the_code_but_no_credential(flaky_bucket, monkeypatch, fault):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    flaky_bucket.faults.rule = lambda method, path: fault
    flaky_bucket.faults.requests.clear()
    for operation in (files.read_bytes, files.names_in, lambda path: files.write_bytes(path, b"")):
        with pytest.raises(RunError, match=f"{flaky_bucket.url}/a: S3 failed with {fault[1]}") as failure:
            operation(f"{flaky_bucket.url}/a")
        assert KEY not in "".join(traceback.format_exception(failure.value))
    assert len(flaky_bucket.faults.requests) <= 6


def test_wrong_settings_are_told_in_a_line(bucket, tmp_path):
    dead = f"http://user:{SECRET}@127.0.0.1:{free_port()}"
    for source, env, status, cause in (
        (bucket.url + "/in", {"AWS_ACCESS_KEY_ID": KEY + "2"}, 1, "InvalidAccessKeyId"),
        (bucket.url + "/in", {"AWS_ENDPOINT_URL": dead, "AWS_MAX_ATTEMPTS": "1"}, 1, "S3 failed with"),
        ("s3://absent/in", {}, 2, "s3://absent/in: no such"),
    ):
        done = lsegment("segment", source, "--output", tmp_path / "run", *flags(*DETECTOR), env=env)
        [line] = (done.stdout + done.stderr).splitlines()
        assert (done.returncode, cause in line, KEY in line, SECRET in line) == (
            status,
            True,
            False,
            False,
        ), line


def test_the_endpoint_and_credentials_may_come_from_a_profile(bucket, tmp_path, monkeypatch):
    profile = f"endpoint_url = {bucket.endpoint}\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}"
    (tmp_path / "config").write_text(f"[profile nightly]\n{profile}\n")
    kept = {k: v for k, v in aws_settings("").items() if k.endswith(("_FILE", "_DISABLED"))}
    use_only(kept | {"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_PROFILE": "nightly"}, monkeypatch)
    files.write_bytes(f"{bucket.url}/a", b"a")
    assert bucket.names() == ["a"]


def test_a_run_with_its_cache_and_pointer_in_a_bucket_equals_the_local_one(bucket, data, tmp_path):
    source = bucket.upload(data.folder, "data") + "/panoptic.json"
    settings = [*DETECTOR, f"cache_dir={bucket.url}/cache", f"gate.latest={bucket.url}/latest"]
    for night, computed in ((1, {"candidates": 6}), (2, {})):
        job = job_for(source, f"{bucket.url}/{night}", *settings)
        assert job.run()["counts"]["computed"] == computed
        job.judge()
    assert files.read_bytes(f"{bucket.url}/latest").decode() == f"{bucket.url}/2\n"
    assert job_for(source, f"{bucket.url}/2", *settings).is_done
    job_for(data.truth, tmp_path / "local", *DETECTOR).run()
    assert results_of(bucket.download("2", tmp_path / "copy")) == results_of(tmp_path / "local")
    assert not leaks(tmp_path / "copy")
    assert job.plan.cache.prune(None, 0)[0] == 6


def test_wherever_s3_breaks_the_run_stops_and_the_next_one_finishes_it(
    flaky_bucket, data, tmp_path, monkeypatch
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    segment(data, tmp_path / "local")
    folder, faults = flaky_bucket.upload(data.folder, "data"), flaky_bucket.faults

    def run(name):
        output, results = f"{flaky_bucket.url}/{name}", f"{folder}/detections.json"
        job_for(f"{folder}/panoptic.json", output, "resources.commit_seconds=1e-9", detections=results).run()

    faults.requests.clear()
    run("whole")
    for moment in range(12, len(faults.requests) - 8, 13):
        served = itertools.count()
        faults.rule = lambda method, path: next(served) >= moment and BROKEN  # noqa: B023
        with pytest.raises(RunError, match="S3 failed"):
            run(moment)
        faults.rule = at_first()
        run(moment)
        assert results_of(flaky_bucket.download(str(moment), tmp_path / str(moment))) == results_of(
            tmp_path / "local"
        )


def test_one_forbidden_image_fails_alone_and_a_broken_cache_costs_only_time(
    flaky_bucket, data, tmp_path, monkeypatch
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    source = flaky_bucket.upload(data.images, "photos")
    flaky_bucket.faults.rule = lambda method, path: (
        (403, "AccessDenied") if path.endswith("photos/2.png") else "/cache/candidates/" in path and BROKEN
    )
    job_for(source, tmp_path / "run", *DETECTOR, f"cache_dir={flaky_bucket.url}/cache").run()
    assert [row["error"] for row in rows(tmp_path / "run") if row["error"]] == [
        f"{source}/2.png: Permission denied"
    ]
    assert not leaks(tmp_path / "run")


def test_each_folder_is_listed_once_however_the_images_alternate(flaky_bucket):
    stamps = files.Stamps()
    flaky_bucket.faults.requests.clear()
    for name, folder in itertools.product("ab", range(70)):
        stamps.of(f"{flaky_bucket.url}/{folder}/{name}")
    assert len(flaky_bucket.faults.requests) == 70


def test_a_prefix_with_other_files_is_not_written_into(bucket, data):
    bucket.put("run/thesis.tex", b"mine")
    with pytest.raises(InputError, match="holds other files"):
        segment(data, f"{bucket.url}/run")
    assert bucket.names() == ["run/thesis.tex"]
