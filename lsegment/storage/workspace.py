"""The output folder of a command other than `segment`: resumed by the same call, and refused to any other."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lsegment.errors import InputError
from lsegment.storage import files
from lsegment.storage.claim import Claim, claimed, refuse_if_claimed
from lsegment.storage.runs import WORK, require_lasting, require_ours_or_empty

CHECKPOINTS = "checkpoints"
LEASE_SECONDS = 120.0


@dataclass(frozen=True)
class Workspace:
    path: str
    command: str
    """Such as `train generative`. It names the file that marks the folder as this command's."""
    call: str
    """A digest of all that decides the result."""

    @classmethod
    def open(cls, output: str, command: str, call: Any, overwrite: bool) -> "Workspace":
        workspace = cls(files.absolute(output), command, files.digest(call))
        require_lasting(workspace.path)
        require_ours_or_empty(workspace.path, workspace._name, f"the output of `lsegment {command}`")
        refuse_if_claimed(workspace.path)
        if workspace._state().get("call", workspace.call) != workspace.call and not overwrite:
            raise InputError(
                f"{workspace.path}: holds a `{command}` with other input or settings. Use a new folder, or --overwrite"
            )
        return workspace

    @property
    def _name(self) -> str:
        return self.command.replace(" ", "-") + ".json"

    def file(self, *names: str) -> str:
        return files.join(self.path, *names)

    def _state(self) -> dict[str, Any]:
        return dict(files.read_json(self.file(self._name))) if files.exists(self.file(self._name)) else {}

    @property
    def is_complete(self) -> bool:
        return self._state() == {"call": self.call, "status": "complete"}

    @contextmanager
    def working(self, lease_seconds: float = LEASE_SECONDS) -> Iterator[Claim]:
        """Checkpoints outlive a failure, and go once the block ends well. Old results stay until replaced."""
        with claimed(self.path, lease_seconds) as claim:
            if self._state().get("call", self.call) != self.call:
                files.remove(self.file(CHECKPOINTS))
            files.write_json(self.file(self._name), {"call": self.call, "status": "running"})
            yield claim
            claim.check()
            files.write_json(self.file(self._name), {"call": self.call, "status": "complete"})
            for name in (WORK, CHECKPOINTS):
                files.remove(self.file(name))
