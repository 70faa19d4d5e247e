"""When a training stops, and which weights it keeps."""

import copy
import math
from typing import Any


class EarlyStopping:
    """Its counts live in `state`, which the caller checkpoints, so a resumed training stops where it would have."""

    def __init__(self, state: dict[str, Any], epochs: int, patience: int) -> None:
        self.state, self.epochs, self.patience = state, epochs, patience
        if "epoch" not in state:
            state.update(epoch=0, best=-math.inf, stale=0)

    @property
    def goes_on(self) -> bool:
        return bool(self.state["epoch"] < self.epochs and self.state["stale"] < self.patience)

    def end_epoch(self, name: str, score: float, module: Any) -> int:
        """`score` is on validation data, and higher is better. Returns the epochs since the best one."""
        state = self.state
        if score > state["best"]:
            state.update(best=score, stale=0, best_weights=copy.deepcopy(module.state_dict()))
        elif "best_weights" not in state:
            raise FloatingPointError(f"{name} diverged in its first epoch; lower the learning rate")
        else:
            state["stale"] += 1
        state["epoch"] += 1
        return int(state["stale"])

    def restore_best(self, module: Any) -> None:
        module.load_state_dict(self.state["best_weights"])
