"""Where a test's recording is."""

import hashlib
import re
from functools import cache
from pathlib import Path

import pytest

_MAX_LENGTH = 80


@cache
def folder_beside(module: Path) -> Path:
    return module.parent / "recordings" / module.stem


def name_of_test(item: pytest.Item) -> str:
    """`Class.test-parameters`, with a hash where that alone would not be short, portable and distinct."""
    groups = item.parent.nodeid.split("::")[1:] if item.parent else []  # classes, or a plugin's own blocks
    function, bracket, parameters = item.name.partition("[")
    parameters = parameters.removesuffix("]")
    whole = ".".join([*groups, function]) + (f"-{parameters}" if bracket else "")
    portable = re.sub(r"[^A-Za-z0-9_.-]+", "_", whole)[:_MAX_LENGTH]
    # Some file systems ignore case, and a name with a trace file's suffix would be taken for a path.
    if portable == whole and parameters == parameters.lower() and not whole.endswith((".duckdb", ".jsonl")):
        return whole
    digest = hashlib.sha256(whole.encode("utf-8", "surrogatepass")).hexdigest()
    return f"{portable[: _MAX_LENGTH - 11]}-{digest[:10]}"
