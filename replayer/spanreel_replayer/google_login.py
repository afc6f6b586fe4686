"""A placeholder for Google's default credentials, which Vertex AI takes in place of a key."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from spanreel_instrumentation.patching import Patches
from spanreel_replayer.hosts import AllowedHosts
from spanreel_replayer.keys import GOOGLE_CREDENTIALS, placeholder_for

placeholder_login = Patches()


def may_ask_metadata_server(hosts: AllowedHosts) -> bool:
    server = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    return hosts.exempts(f"http://{server}", None)


@placeholder_login.wrap("google.auth", "default")
def _default(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Without these two, Google's library asks the metadata server, which replay would block."""
    gclouds = import_module("google.auth._cloud_sdk").get_application_default_credentials_path()
    if os.environ.get(GOOGLE_CREDENTIALS) or Path(gclouds).is_file():
        return wrapped(*args, **kwargs)

    class Placeholder(import_module("google.auth.credentials").Credentials):  # type: ignore[misc]
        def refresh(self, request: object) -> None:
            self.token = placeholder_for(GOOGLE_CREDENTIALS)

    return Placeholder(), os.environ.get("GOOGLE_CLOUD_PROJECT") or "placeholder"
