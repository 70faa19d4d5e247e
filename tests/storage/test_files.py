import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lsegment.errors import InputError
from lsegment.storage import files


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue("bucket").url


def test_files_and_folders_behave_alike_on_a_disk_and_in_a_bucket(root):
    names = ["a b/é+%20[1]*.png", "a b/deep/empty", "a bc"]
    for name in names:
        files.write_bytes(f"{root}/{name}", name.encode() * (name != "a b/deep/empty"))
    assert files.read_bytes(f"{root}/{names[0]}") == names[0].encode()
    assert files.read_bytes(f"{root}/{names[1]}") == b""
    assert files.entries_in(root) == {"a b": True, "a bc": False}
    assert files.entries_in(f"{root}/absent") == {}
    assert [files.exists(f"{root}/{name}") for name in ("a", "a b", "a bc")] == [False, True, True]
    assert [files.is_folder(f"{root}/{name}") for name in ("a", "a b", "a bc")] == [False, True, False]
    assert sorted(found.path for found in files.walk(root)) == sorted(f"{root}/{name}" for name in names)
    files.remove(f"{root}/a*")
    files.remove(f"{root}/a b")
    assert [found.path for found in files.walk(root)] == [f"{root}/a bc"]
    for read in (files.read_bytes, files.read_json):
        with pytest.raises(InputError, match="absent: no such file"):
            read(f"{root}/absent")


def test_a_stream_replaces_its_file_whole_or_not_at_all(root):
    path, large = f"{root}/file", os.urandom(2**20) * 40
    files.write_bytes(path, b"old")
    with pytest.raises(KeyError), files.writing(path) as stream:
        stream.write(large)
        raise KeyError
    assert (files.read_bytes(path), files.names_in(root)) == (b"old", ["file"])
    with files.writing(path) as stream:
        stream.write(large)
    with files.reading(path) as stream:
        assert stream.read(4) + stream.read() == large


def test_of_many_who_create_a_file_at_once_one_succeeds(root):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda k: files.create(f"{root}/new", bytes([k])), range(8)))
    assert won.count(True) == 1
    assert files.read_bytes(f"{root}/new") == bytes([won.index(True)])


def test_a_disk_without_hard_links_can_be_claimed(tmp_path, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    assert [files.create(f"{tmp_path}/new", data) for data in (b"1", b"2")] == [True, False]
    assert files.names_in(str(tmp_path)) == ["new"]


def test_a_stamp_changes_with_its_file(root):
    files.write_bytes(f"{root}/a/1", b"one")
    before = files.Stamps().of(f"{root}/a/1")
    assert before and files.Stamps().of(f"{root}/a/1") == before
    files.write_bytes(f"{root}/a/1", b"other")
    assert files.Stamps().of(f"{root}/a/1") != before
    assert files.Stamps().of(f"{root}/b/1") is None


@pytest.mark.parametrize(
    "url",
    ["https://host/a?X-Amz-Signature=hush", "s3://key:hush@bucket/a", "s3://bucket/a?hush", "s3:///hush"],
)
def test_a_url_that_could_hold_a_secret_is_refused_and_not_echoed(url):
    with pytest.raises(InputError, match="plain s3://bucket/key") as refusal:
        files.absolute(url)
    assert "hush" not in str(refusal.value)
