import shutil
import tempfile

import pytest

from tests.support import ROOT


@pytest.fixture(scope="module", autouse=True)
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
