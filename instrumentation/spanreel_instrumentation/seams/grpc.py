"""gRPC can't be captured. A model call over it is refused in a session, where it would go live unseen."""

from functools import partial
from typing import Any

from spanreel_instrumentation import hooks
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.patching import Patches, Wrapper
from spanreel_instrumentation.seams.driver import seams

_SHAPES = ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")
_ADVICE = {
    "/google.ai.generativelanguage.": 'Call genai.configure(transport="rest"), or use the google-genai SDK. '
    "Async calls need google-genai.",
    "/google.cloud.aiplatform.": 'Call vertexai.init(api_transport="rest"), or use the google-genai SDK.',
    "/xai_api.": 'Use the openai SDK with base_url="https://api.x.ai/v1".',
}


def refuse_a_model_call(method: str) -> None:
    __tracebackhide__ = True
    for service, advice in _ADVICE.items():
        if method.startswith(service) and (session := hooks.current_session()):
            problem = f"{method.rpartition('/')[2]} was not sent: gRPC can't be recorded or replayed."
            raise session.halt(SpanreelError(f"{problem} {advice}"))


def wrap_calls(patches: Patches, wrapper: Wrapper) -> Wrapper:
    """Every way to call a stub. Not each shape has each way."""
    asynchronous = (f"{shape}MultiCallable.__call__" for shape in _SHAPES)
    patches.wrap("grpc.aio._channel", *asynchronous, optional=True)(wrapper)
    blocking = (
        f"_{shape}MultiCallable.{way}"
        for shape in (*_SHAPES, "SingleThreadedUnaryStream")
        for way in ("__call__", "with_call", "future")
    )
    return patches.wrap("grpc._channel", *blocking, optional=True)(wrapper)


@partial(wrap_calls, seams)
def _call(wrapped: Any, stub: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    refuse_a_model_call(stub._method.decode())
    return wrapped(*args, **kwargs)
