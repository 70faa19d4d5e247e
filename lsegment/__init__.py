"""Keep the candidates of a detector that best explain the image."""

__version__ = "0.1.0"
