"""`lsegment export`."""


def export() -> None:
    """Example: lsegment export RUN"""
