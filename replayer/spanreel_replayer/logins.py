"""Placeholders for the cloud logins that Vertex AI and Azure OpenAI take in place of a key."""

import os
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.patching import Patches
from spanreel_instrumentation.payloads import request_headers
from spanreel_instrumentation.span import Attributes
from spanreel_replayer.hosts import AllowedHosts
from spanreel_replayer.keys import GOOGLE_CREDENTIALS, placeholder_for

_google, _entra = Patches(), Patches()
_MODEL_SCOPES = ("https://cognitiveservices.azure.", "https://ai.azure.")
_MACHINES_OWN = ("DefaultAzure", "ManagedIdentity", "AzureCli", "AzureDeveloperCli")


def asks_metadata_server(call: Attributes) -> bool:
    """Off the cloud such a request fails, and the next login is tried. Replay's placeholders make none."""
    is_googles = request_headers(call).get("metadata-flavor") == "Google"
    return is_googles or "/metadata/identity/oauth2/token" in call.get(attr.URL, "")


def placeholder_logins(hosts: AllowedHosts) -> list[Patches]:
    """None for a cloud whose metadata server the user lets replay ask."""
    servers = {
        _google: "http://" + os.environ.get("GCE_METADATA_HOST", "metadata.google.internal"),
        _entra: os.environ.get("AZURE_POD_IDENTITY_AUTHORITY_HOST", "http://169.254.169.254"),
    }
    return [login for login, server in servers.items() if not hosts.exempts(server, None)]


@_google.wrap("google.auth", "default")
def _default(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Without these two, Google's library asks the metadata server, which replay would block."""
    gclouds = import_module("google.auth._cloud_sdk").get_application_default_credentials_path()
    if os.environ.get(GOOGLE_CREDENTIALS) or Path(gclouds).is_file():
        return wrapped(*args, **kwargs)

    class Placeholder(import_module("google.auth.credentials").Credentials):  # type: ignore[misc]
        def refresh(self, request: object) -> None:
            self.token = placeholder_for(GOOGLE_CREDENTIALS)

    return Placeholder(), os.environ.get("GOOGLE_CLOUD_PROJECT") or "placeholder"


def _get_token(token_class: str, is_async: bool, wrapped: Any, _: Any, scopes: Any, kwargs: Any) -> Any:
    if not any(scope.startswith(_MODEL_SCOPES) for scope in scopes):
        return wrapped(*scopes, **kwargs)
    # It has expired already, so no client keeps it for a call after the session.
    token = getattr(import_module("azure.core.credentials"), token_class)(placeholder_for("ENTRA_ID"), 0)

    async def awaited() -> Any:
        return token

    return awaited() if is_async else token


for _module in ("azure.identity", "azure.identity.aio"):
    for _method, _class in (("get_token", "AccessToken"), ("get_token_info", "AccessTokenInfo")):
        # azure-identity has `get_token_info` since 1.18.
        _entra.wrap(_module, *(f"{kind}Credential.{_method}" for kind in _MACHINES_OWN), optional=True)(
            partial(_get_token, _class, _module.endswith("aio"))
        )
