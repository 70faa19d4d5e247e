import pytest

from lsegment.errors import InputError
from lsegment.storage import files
from lsegment.storage.workspace import CHECKPOINTS, Workspace


def test_checkpoints_serve_only_the_call_that_wrote_them(tmp_path):
    def opened(call, overwrite=False):
        return Workspace.open(str(tmp_path), "train generative", call, overwrite)

    checkpoint = opened("first").file(CHECKPOINTS, "state.pt")
    with pytest.raises(KeyboardInterrupt), opened("first").working(60):
        files.write_bytes(checkpoint, b"state")
        with pytest.raises(InputError, match="in use"):
            opened("first")
        raise KeyboardInterrupt
    assert files.exists(checkpoint) and not opened("first").is_complete
    with pytest.raises(InputError, match="other input or settings"):
        opened("second")
    with pytest.raises(InputError, match="holds other files"):
        Workspace.open(str(tmp_path), "tune", "first", overwrite=True)
    with opened("second", overwrite=True).working(60):
        assert not files.exists(checkpoint)
    assert opened("second").is_complete
