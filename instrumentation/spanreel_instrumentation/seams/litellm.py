"""LiteLLM sends some model calls from Rust, where no seam can see them. A session has it use Python."""

from typing import Any

from spanreel_instrumentation import hooks
from spanreel_instrumentation.seams.driver import seams

_ALSO_IN_PYTHON = ("chat_completions", "messages", "responses", "embeddings")


@seams.wrap("litellm.rust_bridge.catalog", "rollout", optional=True)
def _rollout(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    rollout = wrapped(*args, **kwargs)
    route = getattr(args[0] if args else kwargs["context"], "route", None)
    if route in _ALSO_IN_PYTHON and (hooks.gate or hooks.current_session()):
        return type(rollout).PYTHON_ONLY
    return rollout
