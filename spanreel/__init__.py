"""Record LLM calls as OpenTelemetry spans, replay them offline, query them in SQL.

Each name is imported on first use, so `import spanreel` costs nothing.
PYTEST_DONT_REWRITE: pytest would warn that this was imported before it.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spanreel import faults
    from spanreel.scenarios.checking import expect
    from spanreel.sessions import Session, session
    from spanreel_analytics.traces import connect
    from spanreel_exporter.exporter import DuckDBSpanExporter
    from spanreel_instrumentation.errors import (
        BudgetExceeded,
        ReplayMismatch,
        SpanreelError,
        SpanreelWarning,
        TraceFileError,
    )
    from spanreel_instrumentation.groups import agent, step
    from spanreel_instrumentation.instrumentors import (
        AnthropicInstrumentor,
        AzureOpenAIInstrumentor,
        BedrockInstrumentor,
        CohereInstrumentor,
        DeepSeekInstrumentor,
        GeminiInstrumentor,
        GroqInstrumentor,
        MistralInstrumentor,
        OllamaInstrumentor,
        OpenAIInstrumentor,
        VertexAIInstrumentor,
        instrument,
        uninstrument,
    )
    from spanreel_instrumentation.tools import tool
    from spanreel_replayer.cache import cached
    from spanreel_replayer.clock import freeze_time
    from spanreel_replayer.session import run_input

_HOMES = {
    "spanreel.scenarios.checking": ("expect",),
    "spanreel.sessions": ("Session", "session"),
    "spanreel_analytics.traces": ("connect",),
    "spanreel_exporter.exporter": ("DuckDBSpanExporter",),
    "spanreel_instrumentation.errors": (
        "BudgetExceeded",
        "ReplayMismatch",
        "SpanreelError",
        "SpanreelWarning",
        "TraceFileError",
    ),
    "spanreel_instrumentation.groups": ("agent", "step"),
    "spanreel_instrumentation.instrumentors": (
        "AnthropicInstrumentor",
        "AzureOpenAIInstrumentor",
        "BedrockInstrumentor",
        "CohereInstrumentor",
        "DeepSeekInstrumentor",
        "GeminiInstrumentor",
        "GroqInstrumentor",
        "MistralInstrumentor",
        "OllamaInstrumentor",
        "OpenAIInstrumentor",
        "VertexAIInstrumentor",
        "instrument",
        "uninstrument",
    ),
    "spanreel_instrumentation.tools": ("tool",),
    "spanreel_replayer.cache": ("cached",),
    "spanreel_replayer.clock": ("freeze_time",),
    "spanreel_replayer.session": ("run_input",),
}
__all__ = [
    "AnthropicInstrumentor",
    "AzureOpenAIInstrumentor",
    "BedrockInstrumentor",
    "BudgetExceeded",
    "CohereInstrumentor",
    "DeepSeekInstrumentor",
    "DuckDBSpanExporter",
    "GeminiInstrumentor",
    "GroqInstrumentor",
    "MistralInstrumentor",
    "OllamaInstrumentor",
    "OpenAIInstrumentor",
    "ReplayMismatch",
    "Session",
    "SpanreelError",
    "SpanreelWarning",
    "TraceFileError",
    "VertexAIInstrumentor",
    "agent",
    "cached",
    "connect",
    "expect",
    "faults",
    "freeze_time",
    "instrument",
    "run_input",
    "session",
    "step",
    "tool",
    "uninstrument",
]


def _load(name: str) -> Any:
    if name == "faults":
        return import_module("spanreel.faults")
    for module, names in _HOMES.items():
        if name in names:
            # Kept, since Temporal's sandbox has modules of its own, and would import a second Spanreel.
            globals()[name] = value = getattr(import_module(module), name)
            return value
    raise AttributeError(f"module 'spanreel' has no attribute {name!r}")


if not TYPE_CHECKING:  # or a type checker would accept any misspelt name
    __getattr__ = _load


def __dir__() -> list[str]:
    # freezegun fetches every name listed, which would import pydantic and DuckDB with its fakes in place.
    return [] if "freezegun" in sys.modules else list(__all__)
