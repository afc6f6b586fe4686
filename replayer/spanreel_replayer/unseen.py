"""Clients that call a model from compiled code or another program, past both the seams and the guard."""

from functools import partial
from typing import Any

from spanreel_instrumentation.patching import Patches
from spanreel_instrumentation.tracing import current_scope
from spanreel_replayer import registry

unseen_clients = Patches()

# For each module, what starts the program or hands it a prompt.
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
    "litellm.rust_bridge.runtime": ("_require_rust",),
}


def _notice(package: str, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    scope = current_scope.get()
    is_in_tool = scope and any(each.category == "tool" for each in scope.scopes())
    for session in registry.possible_sessions():
        is_allowed = session.hosts.allows(package, None)
        if session.is_offline() and not is_allowed:
            fix = f'let it go live with allow_hosts=["default", "{package}"]'
            raise session.block(f"a model through {package}", fix)
        with session.ledger as ledger:
            if session.budget:
                ledger.note("uncounted", package)
            if not (is_in_tool or is_allowed):
                ledger.note("unseen", package)
    return wrapped(*args, **kwargs)


for _module, _names in _WAYS_OUT.items():
    unseen_clients.wrap(_module, *_names, optional=True)(partial(_notice, _module.partition(".")[0]))
