"""Small text files that people edit: recipes, YOLO's data.yaml, label files."""

import json
from typing import Any

from ruamel.yaml import YAML, YAMLError

from lsegment.errors import InputError
from lsegment.storage import files


def read_text(path: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    data = files.read_bytes(path)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise InputError(f"{path}: not Unicode text; save it as UTF-8 ({error})") from error


def parse_yaml(text: str, where: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark and len(text.splitlines()) > 1 else ""
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"{where}{line}: not valid YAML: {cause}") from error


def read_yaml(path: str) -> Any:
    return parse_yaml(read_text(path), path)
