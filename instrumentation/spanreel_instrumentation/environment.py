"""The credentials that environment variables hold."""

import os
import re
from functools import lru_cache

from spanreel_instrumentation.providers import PROVIDERS
from spanreel_instrumentation.secret_names import COIN_ADDRESS, is_credential_variable

# Not a path, a link, a tokenizer's mark or a coin's address.
_VALUE = re.compile(rf"(?![/~<]|\w:\\|https?:|{COIN_ADDRESS})\S+")
_PROVIDERS_OWN = {name for provider in PROVIDERS.values() for name in provider.key_variables}
_PROVIDERS_OWN |= {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}


def all_values() -> tuple[object, ...]:
    """To see whether any has changed. `os.environ.values` would cost more than all other redaction."""
    return tuple(getattr(os.environ, "_data", os.environ).values())


def credentials() -> set[str]:
    found = {name: os.environ.get(name, "").strip() for name in filter(_names_a_credential, os.environ)}
    return {value for name, value in found.items() if name in _PROVIDERS_OWN or _VALUE.fullmatch(value)}


@lru_cache(maxsize=4096)
def _names_a_credential(name: str) -> bool:
    return name in _PROVIDERS_OWN or is_credential_variable(name)
