"""The convention's client metrics."""

import _thread
import traceback
from functools import cache
from typing import Any

from opentelemetry import metrics

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.settings import once_per_provider
from spanreel_instrumentation.sinks import SCOPE_NAME
from spanreel_instrumentation.span import Attributes
from spanreel_instrumentation.tracing import OpenSpan

_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]
_DIMENSIONS = (
    *(attr.OPERATION, attr.PROVIDER, attr.REQUEST_MODEL, attr.RESPONSE_MODEL),
    *(attr.SERVER_ADDRESS, attr.SERVER_PORT, attr.ERROR_TYPE),
)
_SCOPES_THAT_MEASURE = ("opentelemetry.", "agent_framework", "gcp.vertex.agent", "openlit.")


def measure(call: OpenSpan, was_left: bool) -> None:
    """For a live LLM call that has ended. One that `was_left` may be ended by the garbage collector."""
    if (histograms := _histograms(call.settings.meter_provider or _global_provider())) is None:
        return
    other = getattr(call.covering, "instrumentation_scope", None)
    if other and other.name.startswith(_SCOPES_THAT_MEASURE):
        return
    attributes = call.described
    if other and other.name.startswith("pydantic-ai"):  # which keeps all but the duration
        attributes = _dimensions_in(attributes)
    taken = histograms, attributes, (call.end_ns - call.start_ns) / 1e9
    if was_left and _is_inside_the_sdk():
        _thread.start_new_thread(_record, taken)  # `Thread.start` waits, and takes locks of its own
    else:
        _record(*taken)


def _dimensions_in(attributes: Attributes) -> Attributes:
    return {name: attributes[name] for name in _DIMENSIONS if name in attributes}


def _is_inside_the_sdk() -> bool:
    """This thread may then hold the lock that a histogram needs."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return any(str(name).startswith("opentelemetry.sdk.metrics") for name in modules)


def _record(histograms: list[Any], attributes: Attributes, seconds: float) -> None:
    duration, first_chunk, tokens = histograms
    dimensions = _dimensions_in(attributes)
    duration.record(seconds, dimensions)
    if attr.TIME_TO_FIRST_CHUNK in attributes:
        first_chunk.record(attributes[attr.TIME_TO_FIRST_CHUNK], dimensions)
    for kind, name in (("input", attr.INPUT_TOKENS), ("output", attr.OUTPUT_TOKENS)):
        if name in attributes:
            tokens.record(attributes[name], {**dimensions, attr.TOKEN_TYPE: kind})


def _global_provider() -> metrics.MeterProvider:
    """Asking again while none is set would search the environment, for every call."""
    is_unset = getattr(metrics._internal, "_METER_PROVIDER", True) is None
    return _first_provider() if is_unset else metrics.get_meter_provider()


_first_provider = cache(metrics.get_meter_provider)


@once_per_provider
def _histograms(provider: metrics.MeterProvider) -> list[Any] | None:
    if type(provider).__name__ in ("_ProxyMeterProvider", "NoOpMeterProvider"):
        return None
    meter = provider.get_meter(SCOPE_NAME)
    return [
        meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=buckets)
        for name, unit, description, buckets in (
            ("gen_ai.client.operation.duration", "s", "How long an attempt took.", _SECONDS),
            (
                "gen_ai.client.operation.time_to_first_chunk",
                "s",
                "How long a stream took to start.",
                _SECONDS,
            ),
            ("gen_ai.client.token.usage", "{token}", "Tokens in and out.", _TOKENS),
        )
    ]
