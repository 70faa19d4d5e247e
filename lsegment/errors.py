"""The failures that users are told about in a line, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A wrong call or unusable input. The message names the file or key, and the cause."""


class RunError(RuntimeError):
    """A run that started and could not finish."""


def missing_extra(purpose: str, package: str, extra: str) -> InputError:
    return InputError(
        f"{purpose} needs {package}, which is not installed. In a clone of lsegment: pip install '.[{extra}]'"
    )


def describe(error: BaseException) -> str:
    """One line for a message or a table row."""
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {text}"


@contextmanager
def malformed(where: str) -> Iterator[None]:
    """Inside, a missing field or a value of the wrong kind is the fault of the file at `where`."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{where}: an entry has no {error}") from error
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{where}: {error}") from error
