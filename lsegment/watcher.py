"""How long work tells its caller what is going on. This base class tells nobody."""


class Watcher:
    def say(self, text: str) -> None:
        """A line that stays."""

    def progress(self, what: str, done: int = 0, total: int | None = None) -> None:
        """The present step, which replaces the last."""
