"""Against a stand-in for the hub's two calls, which fills a temporary cache as the client does."""

import json
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub.constants
import pytest

from lsegment import hub
from lsegment.errors import InputError
from lsegment.storage import files

OLD, NEW = "a" * 40, "b" * 40
CONFIG = {"architectures": ["DetrForObjectDetection"]}


class StandIn:
    def __init__(self, cache):
        self.cache = cache
        self.branches = {"main": OLD, "v1": OLD}
        self.names = ["README.md", "config.json", "model.safetensors", "pytorch_model.bin", "modeling.py"]
        self.downloads = []
        self.lookups = 0
        self.failure = None

    def model_info(self, name, revision, timeout):
        self.lookups += 1
        if self.failure:
            raise self.failure
        siblings = [SimpleNamespace(rfilename=name) for name in self.names]
        return SimpleNamespace(sha=self.branches.get(revision, revision), siblings=siblings)

    def download(self, name, file_name, revision):
        self.downloads.append(file_name)
        path = self.cache / f"models--{name.replace('/', '--')}" / "snapshots" / revision / file_name
        files.write_json(str(path), CONFIG)


@pytest.fixture
def server(tmp_path, monkeypatch):
    server = StandIn(tmp_path / "cache")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(server.cache))
    monkeypatch.setattr(huggingface_hub, "HfApi", lambda: server)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", server.download)
    return server


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "staged@home"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "model.safetensors").write_text("weights")
    return folder


SHARDS = [
    "model.safetensors.index.json",
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
]


@pytest.mark.parametrize(
    ("offered", "taken"),
    [
        (["model.safetensors", "pytorch_model.bin", "tf_model.h5"], ["model.safetensors"]),
        (["pytorch_model.bin", "modeling.py"], ["pytorch_model.bin"]),
        ([*SHARDS, "pytorch_model.bin"], SHARDS),
    ],
)
def test_only_the_needed_files_download_and_only_once(server, offered, taken):
    server.names = ["config.json", *offered]
    model = hub.resolve("some/model")
    assert (model.name, model.fingerprint, model.config) == ("some/model", OLD, CONFIG)
    assert hub.resolve("some/model") == model
    assert server.downloads == ["config.json", *taken]
    # The client itself finds what was cached, by branch.
    assert huggingface_hub.try_to_load_from_cache("some/model", taken[0]) == str(Path(model.path(), taken[0]))


def test_a_model_of_the_wrong_kind_is_refused_before_its_weights(server):
    with pytest.raises(InputError, match="some/model is DetrForObjectDetection, but SAM is needed"):
        hub.resolve("some/model", check=hub.expect("SAM", "SamModel"))
    assert server.downloads == ["config.json"]


def test_a_pin_holds_while_the_branch_moves(server):
    first = hub.resolve("some/model")
    server.branches["main"] = NEW
    assert hub.resolve("some/model").fingerprint == NEW
    assert hub.resolve("some/model@v1") == hub.resolve("some/model", "v1") == first
    lookups = server.lookups
    assert hub.resolve(f"some/model@{OLD}") == first
    assert server.lookups == lookups


def test_another_node_fetches_the_same_commit(server):
    model = pickle.loads(pickle.dumps(hub.resolve("some/model")))
    shutil.rmtree(server.cache)
    server.branches["main"] = NEW
    assert Path(model.path()).name == OLD
    assert Path(model.path(), "model.safetensors").is_file()


def test_without_a_network_the_last_whole_download_serves(server):
    model = hub.resolve("some/model")
    server.branches["main"] = NEW
    hub.config_of("some/model")
    server.failure = ConnectionError("unreachable")
    assert hub.resolve("some/model") == model
    for absent in ("other/model", f"some/model@{NEW}"):
        with pytest.raises(InputError, match="not in the Hugging Face cache, and the hub gave no answer"):
            hub.resolve(absent)


def test_a_refusal_gives_the_status_and_no_url(server):
    server.failure = OSError("https://example.invalid/?signature=secret\nTry again")
    server.failure.response = SimpleNamespace(status_code=404)
    with pytest.raises(InputError, match=r"^some/model: [^/\n]*no such model[^/\n]*\(HTTP 404\)$"):
        hub.resolve("some/model")


def test_a_folder_is_known_by_its_content(folder, tmp_path):
    model = hub.resolve(str(folder))
    assert (model.name, model.path()) == ("staged@home", str(folder))
    moved = folder.rename(tmp_path / "moved")
    (moved / "notes.txt").write_text("not part of the model")
    assert hub.resolve(str(moved)).fingerprint == model.fingerprint
    (moved / "model.safetensors").write_text("other weights")
    assert hub.resolve(str(moved)).fingerprint != model.fingerprint
    with pytest.raises(InputError, match="this node does not have the model folder"):
        model.path()


def test_a_folder_in_a_bucket_is_copied_to_the_node(folder, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    model = hub.resolve(bucket.upload(folder, "model"))
    assert Path(model.path(), "model.safetensors").read_text() == "weights"
    shutil.rmtree(tmp_path / "assets")
    bucket.put("model/model.safetensors", b"other weights")
    with pytest.raises(InputError, match="changed after the run began"):
        model.path()


@pytest.mark.parametrize(
    ("missing", "message"),
    [("config.json", "config.json: no such file"), ("model.safetensors", "no complete weights")],
)
def test_an_incomplete_folder_is_refused(folder, missing, message):
    (folder / missing).unlink()
    with pytest.raises(InputError, match=message):
        hub.resolve(str(folder))


@pytest.mark.parametrize("name", ["", "./absent", "/no/such/folder", "a/b/c", "two words"])
def test_what_cannot_be_a_name_is_refused_without_asking_the_hub(server, name):
    with pytest.raises(InputError, match="neither a model folder nor a Hugging Face name"):
        hub.resolve(name)
    assert server.lookups == 0
