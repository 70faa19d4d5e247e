"""The `latest` pointer: one small text file that holds the path of a complete run, replaced whole."""

from lsegment.errors import InputError
from lsegment.storage import files
from lsegment.storage.claim import refuse_if_claimed
from lsegment.storage.runs import PUBLISHED, RunFolder, require_lasting


def read_pointer(pointer: str) -> str | None:
    """The run that it names; None if there is no such file yet."""
    if not files.exists(pointer):
        return None
    with files.reading(pointer) as stream:
        lines = stream.read(8192).decode("utf-8-sig", errors="replace").strip().splitlines()
    if len(lines) != 1 or not lines[0].startswith(("/", "s3://")):
        raise InputError(f"{pointer}: not a `latest` pointer, which holds one line: the full path of a run")
    return files.absolute(lines[0])


def require_placeable(pointer: str, run: RunFolder) -> None:
    require_lasting(pointer)
    if (pointer + "/").startswith(run.path + "/"):
        raise InputError(f"{pointer} is inside the run; put the pointer beside the runs")


def pointers_to(run: RunFolder) -> list[str]:
    """Every pointer that has named the run, whether it still does or not."""
    return list(files.read_json(run.file(PUBLISHED))) if files.exists(run.file(PUBLISHED)) else []


def move_pointer(pointer: str, run: RunFolder) -> None:
    require_placeable(pointer, run)
    run.complete_manifest()
    if read_pointer(pointer) != run.path:
        refuse_if_claimed(run.path)
        files.write_bytes(pointer, f"{run.path}\n".encode(), durable=True)
    if pointer not in (pointers := pointers_to(run)):
        files.write_json(run.file(PUBLISHED), [*pointers, pointer])


def run_or_pointer(path: str) -> RunFolder:
    path = files.absolute(path)
    return RunFolder(path if files.is_folder(path) else read_pointer(path) or path)
