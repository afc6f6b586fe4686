"""A call, as a test sees it in `run.calls`."""

import json
from dataclasses import dataclass
from typing import Any

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.canonical import body_form
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.payloads import request_of
from spanreel_instrumentation.span import Span
from spanreel_replayer.recorded import label_of


def _attribute(name: str, default: Any = None) -> Any:
    return property(lambda call: call.span.attributes.get(name, default))


def _json_attribute(name: str) -> Any:
    return property(lambda call: json.loads(call.span.attributes.get(name, "null")))


@dataclass(frozen=True, repr=False)
class CallView:
    """It shows what this run sent. For a replayed call, `recorded` shows what the recorded run did."""

    span: Span
    recorded: "CallView | None" = None

    category = _attribute(attr.CATEGORY)
    step = _attribute(attr.STEP)
    attempt = _attribute(attr.ATTEMPT)
    provider = _attribute(attr.PROVIDER)
    model = _attribute(attr.REQUEST_MODEL)
    messages = _json_attribute(attr.INPUT_MESSAGES)
    output_text = _attribute(attr.OUTPUT_TEXT)
    tool_names = _attribute(attr.TOOL_NAMES)
    input_tokens = _attribute(attr.INPUT_TOKENS)
    output_tokens = _attribute(attr.OUTPUT_TOKENS)
    status_code = _attribute(attr.HTTP_STATUS)
    error_type = _attribute(attr.ERROR_TYPE)
    complete = _attribute(attr.COMPLETE)
    replayed = _attribute(attr.REPLAYED, False)
    arguments = _json_attribute(attr.TOOL_ARGUMENTS)
    result = _json_attribute(attr.TOOL_RESULT)

    @property
    def name(self) -> str:
        """The model, the tool, or the method and URL."""
        return label_of(self.span)

    @property
    def request(self) -> Json:
        """The body, parsed if it is JSON."""
        return (
            body_form(request_of(self.span.attributes)) if attr.REQUEST_BODY in self.span.attributes else None
        )

    @property
    def fault(self) -> str | None:
        return self.span.attributes.get(attr.FAULT) or self.span.attributes.get(attr.FAULT_ON_LIVE)

    def __repr__(self) -> str:
        return f"<{self.category} {self.name}, step {self.step}{', replayed' * self.replayed}>"
