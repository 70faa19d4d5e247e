"""The failures that users are told about in a line, without a traceback."""


class InputError(ValueError):
    """A wrong call or unusable input. The message names the file or key, and the cause."""


class RunError(RuntimeError):
    """A run that started and could not finish."""


def describe(error: BaseException) -> str:
    """One line for a message or a table row."""
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {text}"
