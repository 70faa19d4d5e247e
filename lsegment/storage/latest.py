"""The `latest` pointer: one small text file that holds the path of a complete run, replaced whole."""

from lsegment.errors import InputError
from lsegment.storage import files
from lsegment.storage.runs import RunFolder


def read_pointer(pointer: str) -> str | None:
    """The run that it names; None if there is no such file yet."""
    if not files.exists(pointer):
        return None
    with files.reading(pointer) as stream:
        lines = stream.read(8192).decode("utf-8-sig", errors="replace").strip().splitlines()
    if len(lines) != 1 or not lines[0].startswith(("/", "s3://")):
        raise InputError(f"{pointer}: not a `latest` pointer, which holds one line: the full path of a run")
    return files.absolute(lines[0])


def move_pointer(pointer: str, run: RunFolder) -> None:
    run.complete_manifest()
    if read_pointer(pointer) != run.path:
        files.write_bytes(pointer, f"{run.path}\n".encode(), durable=True)


def run_or_pointer(path: str) -> RunFolder:
    path = files.absolute(path)
    return RunFolder(path if files.is_folder(path) else read_pointer(path) or path)
