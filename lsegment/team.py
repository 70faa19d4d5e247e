"""What a training loop needs from the workers around it. On its own, this class is a team of one."""

from typing import Any, TypeVar

T = TypeVar("T")


class Team:
    rank = 0
    device = "cpu"

    def share(self, module: Any) -> Any:
        """The torch module, with its gradients averaged over the team."""
        return module

    def agree(self, value: T) -> T:
        """The first worker's value, on every worker."""
        return value

    def total(self, value: float) -> float:
        """The sum of all workers' values, on every worker."""
        return value

    def align(self, module: Any) -> None:
        """Give every worker the first one's buffers, such as batch norm's statistics."""

    def tell(self, progress: str) -> None:
        """Show a line of progress."""

    def checkpoint(self, state: dict[str, Any]) -> None:
        """Keep the first worker's state: tensors and plain values. All workers call this together."""

    def restore(self) -> dict[str, Any] | None:
        """The last state kept."""
        return None
