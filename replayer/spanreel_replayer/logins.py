"""Placeholders for the logins that providers take in place of a key."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.patching import Patches
from spanreel_instrumentation.payloads import request_headers
from spanreel_instrumentation.seams.driver import sent_as
from spanreel_instrumentation.span import Attributes
from spanreel_replayer import registry
from spanreel_replayer.hosts import AllowedHosts
from spanreel_replayer.keys import GOOGLE_CREDENTIALS, placeholder_for

_google, _entra = Patches(), Patches()
provider_logins = Patches()
"""For every session. Anthropic's SDK saves a grant in the user's profile, so none is ever replayed."""
_TOKEN_URLS = (
    "/metadata/identity/oauth2/token",
    "//api.anthropic.com/v1/oauth/token",
    "//auth.openai.com/oauth/token",
)
_ANTHROPICS = "anthropic.lib.credentials"
_MODEL_SCOPES = ("https://cognitiveservices.azure.", "https://ai.azure.")
_MACHINES_OWN = ("DefaultAzure", "ManagedIdentity", "AzureCli", "AzureDeveloperCli")


def is_login(call: Attributes) -> bool:
    """Replay's placeholders make no such request. Off the cloud one fails, and the next login is tried."""
    is_googles = request_headers(call).get("metadata-flavor") == "Google"
    return is_googles or any(part in call.get(attr.URL, "") for part in _TOKEN_URLS)


def placeholder_logins(hosts: AllowedHosts) -> list[Patches]:
    """None for a cloud whose metadata server the user lets replay ask."""
    servers = {
        _google: "http://" + os.environ.get("GCE_METADATA_HOST", "metadata.google.internal"),
        _entra: os.environ.get("AZURE_POD_IDENTITY_AUTHORITY_HOST", "http://169.254.169.254"),
    }
    return [login for login, server in servers.items() if not hosts.exempts(server, None)]


def _log_in(placeholder: Callable[[str], Any], wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    sessions = registry.possible_sessions()
    if sessions and all(session.calls_nothing_live for session in sessions):
        return placeholder(placeholder_for("LOGIN"))
    with sent_as("captured"):
        return wrapped(*args, **kwargs)


def _expired_for_anthropic(token: str) -> Any:
    """So that no client keeps it for a call after the session."""
    return import_module(_ANTHROPICS).AccessToken(token, expires_at=0)


provider_logins.wrap(
    _ANTHROPICS, "CredentialsFile.__call__", "WorkloadIdentityCredentials.__call__", optional=True
)(partial(_log_in, _expired_for_anthropic))
provider_logins.wrap("openai.auth", "WorkloadIdentityAuth.get_token", optional=True)(partial(_log_in, str))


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
