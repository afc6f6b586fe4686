"""The hosts that a session neither stores nor blocks."""

import ipaddress
import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache

from spanreel_instrumentation.providers import address_of, provider_at

DEFAULT_HOSTS = (
    "loopback",
    "openaipublic.blob.core.windows.net",  # tiktoken's vocabularies
    *("huggingface.co", "cdn-lfs*.huggingface.co", "*.hf.co"),
    *("oauth2.googleapis.com", "sts.googleapis.com", "login.microsoftonline.com"),
)
_AROUND_THE_HOST = re.compile(r"^.*?://|/.*|\[([^]]*:[^]]*)]")
"""A URL's scheme and path, and the brackets of an IPv6 address."""


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback or address.is_unspecified
    return host in ("", "localhost") or host.endswith(".localhost")


class AllowedHosts:
    """Each is a host, `host:port`, a URL, a pattern with `*`, `loopback`, or `default`."""

    def __init__(self, given: Sequence[str]) -> None:
        entries = [host for entry in given for host in (DEFAULT_HOSTS if entry == "default" else [entry])]
        self._patterns = [_AROUND_THE_HOST.sub(r"\1", entry).lower() for entry in entries]

    def allows(self, host: str, port: int | None) -> bool:
        host = host.lower().rstrip(".")
        names = ("loopback", "localhost", host) if is_loopback(host) else (host,)
        return any(
            fnmatchcase(spelling, pattern)
            for name in names
            for spelling in (name, f"{name}:{port}")
            for pattern in self._patterns
        )

    def exempts(self, url: str, provider: str | None) -> bool:
        """A provider's other endpoints are stored like its model calls, also on loopback."""
        host, port = address_of(url)
        if provider and (is_loopback(host) or provider_at(url)):
            return False
        return self.allows(host, port)
