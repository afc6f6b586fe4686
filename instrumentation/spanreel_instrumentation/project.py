"""The `[tool.spanreel]` table of the nearest pyproject.toml."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.inputs import names_a_function, parse_toml, read_small

_PATH_OPTIONS = ("dir", "traces", "prices")


def project_settings(start: Path) -> Mapping[str, Any]:
    for path in _places(start):
        if path.is_file():
            return _read_settings(path, path.stat().st_mtime_ns)
    return {}


@lru_cache(maxsize=16)
def _places(start: Path) -> list[Path]:
    return [folder / "pyproject.toml" for folder in (start, *start.parents)]


@lru_cache(maxsize=16)
def _read_settings(path: Path, modified_ns: int) -> Mapping[str, Any]:
    try:
        tools = parse_toml(read_small(path, "a file of options")).get("tool", {})
    except (OSError, ValueError) as error:
        raise SpanreelError(f"Can't read {path}: {error}") from None
    if not (isinstance(tools, dict) and isinstance(table := tools.get("spanreel", {}), dict)):
        raise SpanreelError(f"Can't read {path}: the options go in one table, [tool.spanreel].")
    settings = {name.replace("-", "_"): value for name, value in table.items()}
    for name in _PATH_OPTIONS:
        if isinstance(value := settings.get(name), str) and not names_a_function(value):
            settings[name] = path.parent / Path(value).expanduser()
    if isinstance(lake := settings.get("auto_push"), str) and lake and "://" not in lake:
        settings["auto_push"] = str(path.parent / Path(lake).expanduser())
    return settings
