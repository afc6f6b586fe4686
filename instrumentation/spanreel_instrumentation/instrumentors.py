"""Instrumentors switch on capture for one provider, outside sessions too. They share the seams."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, ClassVar

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from spanreel_instrumentation import hooks
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.options import load_options
from spanreel_instrumentation.seams import seams
from spanreel_instrumentation.settings import Settings, cover

_LAUNCHER_ARGUMENTS = ("logger_provider", "event_logger_provider")


class _Instrumentor(BaseInstrumentor):
    provider: ClassVar[str]

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()  # it works on the wire, whichever SDK is there

    def covers(self, provider: str) -> bool:
        return provider == self.provider

    def _instrument(self, tracer_provider: Any = None, meter_provider: Any = None, **options: Any) -> None:
        given = {name: value for name, value in options.items() if name not in _LAUNCHER_ARGUMENTS}
        settings = Settings(load_options(given), tracer_provider, meter_provider)
        if not self.is_instrumented_by_opentelemetry:
            seams.acquire()
        cover(self.covers, settings)
        with suppress(SpanreelError):
            if session := hooks.current_session():  # as a launcher's, which opens before the application runs
                session.settings.adopt_providers(settings)

    def _uninstrument(self, **_: Any) -> None:
        cover(self.covers, None)
        seams.release()


class OpenAIInstrumentor(_Instrumentor):
    """OpenAI, and every compatible host that has no instrumentor of its own."""

    provider = "openai"

    def covers(self, provider: str) -> bool:
        return provider == self.provider or provider not in _WITH_INSTRUMENTOR


class AnthropicInstrumentor(_Instrumentor):
    provider = "anthropic"


class GeminiInstrumentor(_Instrumentor):
    provider = "gcp.gemini"


class VertexAIInstrumentor(_Instrumentor):
    provider = "gcp.vertex_ai"


class AzureOpenAIInstrumentor(_Instrumentor):
    provider = "azure.ai.openai"


class BedrockInstrumentor(_Instrumentor):
    provider = "aws.bedrock"


class CohereInstrumentor(_Instrumentor):
    provider = "cohere"


class DeepSeekInstrumentor(_Instrumentor):
    provider = "deepseek"


class GroqInstrumentor(_Instrumentor):
    provider = "groq"


class MistralInstrumentor(_Instrumentor):
    provider = "mistral_ai"


class OllamaInstrumentor(_Instrumentor):
    provider = "ollama"


_ALL = _Instrumentor.__subclasses__()
_WITH_INSTRUMENTOR = {instrumentor.provider for instrumentor in _ALL}


def instrument(**options: Any) -> None:
    """Switches on every provider. Takes `tracer_provider`, `meter_provider` and the capture options."""
    load_options({name: value for name, value in options.items() if not name.endswith("_provider")})
    for instrumentor in _ALL:
        if (each := instrumentor()).is_instrumented_by_opentelemetry:
            each._instrument(**options)  # were it switched off first, other threads' calls would be lost
        else:
            each.instrument(**options)


def uninstrument() -> None:
    for instrumentor in _ALL:
        if instrumentor().is_instrumented_by_opentelemetry:
            instrumentor().uninstrument()
