"""Finds a function that a user names in a file or flag, and reads its signature."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from typing_extensions import Format

from spanreel_instrumentation.errors import SpanreelError

loaded: set[str] = set()
"""The references whose modules have run in this process."""


def load_function(reference: str, folder: Path | None = None) -> Callable[..., Any]:
    """Imports `module:function`, looking in `folder` (by default the working one) too."""
    if (place := str(folder or Path.cwd())) not in sys.path:
        sys.path.append(place)
    loaded.add(reference)
    try:
        function = pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise SpanreelError(f"Can't load {reference!r} (expected module:function): {error}") from error
    if not callable(function):
        raise SpanreelError(f"{reference!r} is not a function.")
    return function  # type: ignore[no-any-return]


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """From Python 3.14, an annotation may name what is defined later, or only for type checkers."""
    options: dict[str, Any] = {"annotation_format": Format.FORWARDREF} if sys.version_info >= (3, 14) else {}
    return inspect.signature(function, **options)
