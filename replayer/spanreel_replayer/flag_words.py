"""Options as the flags of a command that a message advises."""

import json
from collections.abc import Mapping
from typing import Any

_NOT_FOR_RECORDING = ("mode", "faults", "fork_at_step", "fork_at_tool", "fork_name", "live", "override")


def flag_words(options: Mapping[str, Any], prefix: str = "") -> list[str]:
    words = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if value is True or (value is False and name not in ("freeze_time", "semantic")):
            words.append(f"--{prefix}{'' if value else 'no-'}{flag}")
        elif isinstance(value, list | tuple | dict):
            words.append(f"--{prefix}{flag}={json.dumps(value, default=str)}")
        elif value is not None:
            words.append(f"--{prefix}{flag}={value}")
    return words


def for_recording(options: Mapping[str, Any], *left_out: str) -> dict[str, Any]:
    """Without its budget or its rules for scrubbing, recording again would do harm."""
    return {name: value for name, value in options.items() if name not in (*_NOT_FOR_RECORDING, *left_out)}
