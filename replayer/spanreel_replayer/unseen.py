"""Model calls that no seam can record. A session warns of them, and replay blocks them."""

from functools import partial
from typing import TYPE_CHECKING, Any

from spanreel_instrumentation.patching import Patches
from spanreel_instrumentation.providers import provider_at
from spanreel_instrumentation.seams.driver import sending
from spanreel_replayer import registry
from spanreel_replayer.guard import host_and_port
from spanreel_replayer.phrases import allowing

if TYPE_CHECKING:
    from spanreel_replayer.director import Director

unseen_clients = Patches()

# These work in compiled code or in a program of their own, where the guard can't see them.
_WAYS_OUT = {
    "baml_py": (
        *("BamlRuntime.call_function", "BamlRuntime.call_function_sync"),
        *("BamlRuntime.stream_function", "BamlRuntime.stream_function_sync"),
    ),
    "claude_agent_sdk._internal.transport.subprocess_cli": (
        *("SubprocessCLITransport.connect", "SubprocessCLITransport.write"),
    ),
    "copilot.client": ("CopilotClient.start",),
    "copilot.session": ("CopilotSession.send",),
    "openai_codex.client": ("CodexClient.start", "CodexClient.turn_start"),
    "agents.extensions.experimental.codex.exec": ("CodexExec.run",),
    "tensorzero": ("TensorZeroGateway.inference", "AsyncTensorZeroGateway.inference"),
    "liter_llm": tuple(
        f"DefaultClient.{name}" for name in ("chat", "chat_stream", "embed", "create_response")
    ),
    "litellm.rust_bridge.runtime": ("_require_rust",),
}


def _note(session: "Director", way: str, is_allowed: bool) -> None:
    with session.ledger as ledger:
        if session.budget:
            ledger.note("uncounted", way)
        if not (session.scope().is_in_tool or is_allowed):
            ledger.note("unseen", way)


def _leave_python(package: str, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    for session in registry.possible_sessions():
        is_allowed = session.hosts.allows(package, None)
        if session.is_offline() and not is_allowed:
            fix = f"let it go live with {allowing(package, session.brief.options)}"
            raise session.block(f"a model through {package}", fix)
        _note(session, package, is_allowed)
    return wrapped(*args, **kwargs)


@unseen_clients.wrap("socket", "getaddrinfo")
def _getaddrinfo(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """A WebSocket, urllib or a raw socket on its way to a provider. In replay the guard stops it."""
    __tracebackhide__ = True
    found = wrapped(*args, **kwargs)
    host, port = host_and_port(args, kwargs)
    if not sending.get() and provider_at(f"//{host}"):
        for session in registry.possible_sessions():
            _note(session, f"a socket to {host}", session.hosts.allows(host, port))
    return found


for _module, _names in _WAYS_OUT.items():
    unseen_clients.wrap(_module, *_names, optional=True)(partial(_leave_python, _module.partition(".")[0]))
