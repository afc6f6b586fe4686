"""Options as the flags of the command that records again."""

import json
from collections.abc import Container, Mapping
from typing import Any

from spanreel_replayer.budget import LIMITS

_SHAPING_A_RECORDING = (
    *("dir", "recording_format", "redact", "redact_keys", "providers", "allow_hosts", "freeze_time"),
    *("prices", *LIMITS),
)


def recording_flags(options: Mapping[str, Any], prefix: str = "", without: Container[str] = ()) -> list[str]:
    """Recording again would do harm without its budget or its rules for scrubbing.

    So would a looser way of matching, which `spanreel record` remembers.
    """
    words = []
    for name, value in options.items():
        if name not in _SHAPING_A_RECORDING or name in without or value is None:
            continue
        flag = f"--{prefix}{name.replace('_', '-')}"
        if name == "providers" and isinstance(value, list):  # a table has no spelling as an array
            words += [f"{flag}={item}" for item in value]
        elif isinstance(value, list | tuple | dict):
            words.append(f"{flag}={json.dumps(value, default=str)}")
        else:
            words.append(f"{flag}={value}")
    return words
