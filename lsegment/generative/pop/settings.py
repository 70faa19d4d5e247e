"""How POP is learned."""

from lsegment.settings import Settings


class PopTrainingSettings(Settings):
    examples: int = 30
