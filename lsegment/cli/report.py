"""`lsegment report`."""


def report() -> None:
    """Example: lsegment report RUN"""
