"""Options as the flags of a command that a message advises."""

import json
from collections.abc import Mapping
from typing import Any

from spanreel_replayer.budget import LIMITS

_SHAPING_A_RECORDING = (
    *("dir", "recording_format", "redact", "redact_keys", "providers", "allow_hosts", "freeze_time"),
    *("prices", *LIMITS),
)


def flag_words(options: Mapping[str, Any], prefix: str = "") -> list[str]:
    words = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if name == "providers" and isinstance(value, list):  # a table has no spelling as an array
            words += [f"--{prefix}{flag}={item}" for item in value]
        elif isinstance(value, list | tuple | dict):
            words.append(f"--{prefix}{flag}={json.dumps(value, default=str)}")
        elif value is not None:
            words.append(f"--{prefix}{flag}={value}")
    return words


def for_recording(options: Mapping[str, Any], *left_out: str) -> dict[str, Any]:
    """Without its budget or its rules for scrubbing, recording again would do harm.

    So would a looser way of matching, which `spanreel record` remembers.
    """
    return {
        name: value
        for name, value in options.items()
        if name in _SHAPING_A_RECORDING and name not in left_out
    }
