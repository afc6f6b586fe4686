"""Finds a function that a user names in a file or flag, and reads its signature."""

import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from typing_extensions import Format

from spanreel_instrumentation.errors import SpanreelError

_LIBRARIES = (
    *(str(Path(inspect.__file__).parent), "site-packages", "dist-packages"),
    *("spanreel_replayer", "spanreel_instrumentation"),
)
loaded: set[str] = set()
"""The references whose modules have run in this process."""
session_folders: list[str] = []
"""The `module_folders` of the latest session, which may have opened in another folder or process."""


def module_folders() -> list[str]:
    """Python skips an entry that is not text, such as a `Path`."""
    return [os.path.abspath(entry) for entry in ("", *sys.path) if isinstance(entry, str)]  # noqa: PTH100


def load_function(reference: str, folder: Path | None = None) -> Callable[..., Any]:
    """Imports `module:function`, looking in `folder` (by default the working one) too."""
    if (place := str(folder or Path.cwd())) not in sys.path:
        sys.path.append(place)
    loaded.add(reference)
    try:
        _bring_into_reach(re.split("[.:]", reference)[0])
        function = pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise SpanreelError(f"Can't load {reference!r} (expected module:function): {error}") from error
    if not callable(function):
        raise SpanreelError(f"{reference!r} is not a function.")
    return function  # type: ignore[no-any-return]


def _bring_into_reach(package: str) -> None:
    """Only its own folder is added, as a child may have another Python and other packages."""
    if package not in sys.modules and find_spec(package) is None:
        sys.path += [folder for folder in session_folders if PathFinder.find_spec(package, [folder])][:1]


def is_the_applications(filename: str) -> bool:
    """As opposed to a file of Python, of an installed library, or of Spanreel."""
    return not any(part in filename for part in _LIBRARIES)


def is_async(function: Callable[..., Any]) -> bool:
    """Decorators such as `sync_to_async` and `alru_cache` give an object in place of a function."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """From Python 3.14, an annotation may name what is defined later, or only for type checkers."""
    options: dict[str, Any] = {"annotation_format": Format.FORWARDREF} if sys.version_info >= (3, 14) else {}
    return inspect.signature(function, **options)
