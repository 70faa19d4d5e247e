"""Where Ray Train and Ray Tune keep their own files."""

from typing import Any

from pyarrow.fs import FSSpecHandler, PyFileSystem

from lsegment.storage import files, s3


def ray_storage(folder: str) -> dict[str, Any]:
    """For a `RunConfig`. Given a URL, Ray would reach S3 through pyarrow, which reads other settings."""
    if not files.is_remote(folder):
        return {"storage_path": folder}
    return {
        "storage_path": folder.removeprefix("s3://"),
        "storage_filesystem": PyFileSystem(FSSpecHandler(s3.filesystem())),
    }
