import shutil
import tempfile

import pytest
from hypothesis import settings

from tests.servers import bucket, flaky_bucket, s3_endpoint  # noqa: F401
from tests.support import ROOT, make_dataset

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def data(tmp_path):
    return make_dataset(tmp_path / "data")


@pytest.fixture(scope="module")
def ray_folder():
    """Ray's sessions and its address file go here, apart from any other Ray's. Socket paths must be short."""
    folder = tempfile.mkdtemp(prefix="ls", dir="/tmp")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_worker_niceness", "0")  # At Ray's 15, workers all but stop on a busy machine.
        patch.setenv("PYTHONPATH", str(ROOT))
        yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(autouse=True)
def _a_ray_of_its_own(request):
    if request.node.get_closest_marker("ray"):
        request.getfixturevalue("ray_folder")


def pytest_collection_modifyitems(items):
    """Files that start Ray take longest, so they go first and the test workers end together."""
    slow = {item.path for item in items if item.get_closest_marker("ray")}
    items.sort(key=lambda item: item.path not in slow)
