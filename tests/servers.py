"""S3 for the tests: seaweedfs as a real server, and moto behind a switch that injects errors."""

import json
import logging
import os
import shutil
import socket
import threading
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.processes import Started, free_port, wait_for
from tests.support import ROOT

KEY, SECRET = "AKIAMADEUPFORTHETESTS", "made-up-secret-that-must-never-be-shown"


def aws_settings(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def use_only(settings, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


@dataclass
class Bucket:
    """A new bucket, reached through boto3 rather than through the code under test."""

    endpoint: str

    def __post_init__(self):
        import boto3

        self.name = f"b{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self.client = boto3.Session(KEY, SECRET, region_name="us-east-1").client(
            "s3", endpoint_url=self.endpoint
        )
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def names(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [
            entry["Key"] for page in pages for entry in page.get("Contents", ()) if entry["Key"][-1] != "/"
        ]

    def upload(self, folder, prefix):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.url}/{prefix}"

    def download(self, prefix, folder):
        for key in self.names(prefix + "/"):
            path = Path(folder, key.removeprefix(prefix + "/"))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.client.get_object(Bucket=self.name, Key=key)["Body"].read())
        return Path(folder)


def leaks(*folders):
    """The files below these folders that hold a credential."""
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in paths if any(word.encode() in path.read_bytes() for word in (KEY, SECRET))]


@contextmanager
def seaweedfs(folder):
    """Yields the endpoint of a server that demands the tests' credentials."""
    weed = shutil.which("weed", path=f"{ROOT / '.tools/seaweedfs/bin'}{os.pathsep}{os.environ['PATH']}")
    if not weed:
        pytest.skip("seaweedfs (`weed`) is neither in .tools/seaweedfs/bin nor on the PATH")
    folder.mkdir(exist_ok=True)
    identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    identity["actions"] = ["Admin", "Read", "Write", "List"]
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as probes:
        ports = {
            part: probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for part in parts
        }
    flags = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "master.electionTimeout": "200ms",
        "volume.max": 500,
        "volume.minFreeSpace": "100MiB",
    }
    arguments = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
    with Started(arguments, folder / "log") as server:

        def answers():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0

        wait_for(answers, server)
        yield f"http://127.0.0.1:{ports['s3.port']}"


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    use_only(aws_settings(s3_endpoint), monkeypatch)
    return Bucket(s3_endpoint)


class Faults:
    """A WSGI layer. `rule(method, path)` gives None to let a request through, or the error to answer with."""

    def __init__(self, app):
        self.app, self.requests, self.rule = app, [], lambda method, path: None
        self.after_the_fact = False
        """Whether a failed request takes effect all the same, as when only the answer is lost."""

    def __call__(self, environ, respond):
        request = environ["REQUEST_METHOD"], f"{environ['PATH_INFO']}?{environ['QUERY_STRING']}".rstrip("?")
        self.requests.append(request)
        if not (fault := self.rule(*request)):
            return self.app(environ, respond)
        if self.after_the_fact:
            list(self.app(environ, lambda *answer: None))
        status, code = fault
        # Real servers quote the request like this.
        body = f"<Error><Code>{code}</Code><Message>{environ.get('HTTP_AUTHORIZATION')}</Message></Error>".encode()
        respond(f"{status} Injected", [("Content-Length", str(len(body)))])
        return [body]


@pytest.fixture
def flaky_bucket(monkeypatch):
    """A bucket with `faults` to set."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    faults = Faults(DomainDispatcherApplication(create_backend_app))
    server = make_server("127.0.0.1", free_port(), faults, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    use_only(aws_settings(endpoint := f"http://127.0.0.1:{server.port}"), monkeypatch)
    made = Bucket(endpoint)
    made.faults = faults
    yield made
    server.shutdown()
