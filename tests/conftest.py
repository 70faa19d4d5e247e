import pytest
from hypothesis import settings

from tests.servers import bucket, flaky_bucket, s3_endpoint  # noqa: F401
from tests.support import make_dataset

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def data(tmp_path):
    return make_dataset(tmp_path / "data")
