"""Every span attribute name. The convention's published Python constants are deprecated."""

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
REQUEST_PARAMETER_PREFIX = "gen_ai.request."
CHOICE_COUNT = "gen_ai.request.choice.count"
STREAM = "gen_ai.request.stream"
OUTPUT_TYPE = "gen_ai.output.type"
RESPONSE_ID = "gen_ai.response.id"
RESPONSE_MODEL = "gen_ai.response.model"
FINISH_REASONS = "gen_ai.response.finish_reasons"
TIME_TO_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"  # seconds
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
CACHE_CREATION_TOKENS = "gen_ai.usage.cache_creation.input_tokens"  # an older spelling, only read
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
# Counts that few calls have and that change the price. The convention names only the first six.
RARE_COUNTS = {
    "audio_input": "gen_ai.usage.audio.input_tokens",
    "audio_output": "gen_ai.usage.audio.output_tokens",
    "audio_cache_read": "gen_ai.usage.audio.cache_read.input_tokens",
    "image_input": "gen_ai.usage.image.input_tokens",
    "image_output": "gen_ai.usage.image.output_tokens",
    "image_cache_read": "gen_ai.usage.image.cache_read.input_tokens",
    "cache_write_1h": "spanreel.usage.cache_write_1h.input_tokens",
    "web_search": "spanreel.usage.web_searches",
    # Counted but not billed. Below zero: billed, though the usual counts leave them out.
    "unbilled_input": "spanreel.usage.unbilled.input_tokens",  # apart from cached ones
    "unbilled_cached": "spanreel.usage.unbilled.cache_read.input_tokens",
    "unbilled_output": "spanreel.usage.unbilled.output_tokens",
}
UNBILLED_COUNTS = frozenset(name for kind, name in RARE_COUNTS.items() if kind.startswith("unbilled"))
CHARGE = "spanreel.usage.charge"  # what the reply says that the call cost, in the provider's currency
TIER = "spanreel.usage.tier"  # unless it is the standard one
TOKEN_TYPE = "gen_ai.token.type"
AGENT_NAME = "gen_ai.agent.name"  # on an agent's span and on everything inside it
TOOL_NAME = "gen_ai.tool.name"
TOOL_TYPE = "gen_ai.tool.type"
TOOL_CALL_ID = "gen_ai.tool.call.id"

EVALUATION_EVENT = "gen_ai.evaluation.result"
EVALUATION_NAME = "gen_ai.evaluation.name"
EVALUATION_LABEL = "gen_ai.evaluation.score.label"
EVALUATION_SCORE = "gen_ai.evaluation.score.value"
EVALUATION_EXPLANATION = "gen_ai.evaluation.explanation"

SERVICE_NAME = "service.name"
HTTP_METHOD = "http.request.method"
HTTP_STATUS = "http.response.status_code"
URL = "url.full"
SERVER_ADDRESS = "server.address"
SERVER_PORT = "server.port"
ERROR_TYPE = "error.type"

CATEGORY = "spanreel.category"  # llm, tool, http, agent, step or session
SOURCE = "spanreel.source"  # the tool that made the span, if not Spanreel
DIALECT = "spanreel.dialect"
RECORDING = "spanreel.recording"
RUN_ID = "spanreel.run.id"  # the session's; outside one, a run is a trace
SCOPE_SPAN_ID = "spanreel.scope.span_id"  # the nearest enclosing agent, step, tool or session
COVERED_BY = "spanreel.covered_by"  # another instrumentor's span for the same call
STEP = "spanreel.step"
ATTEMPT = "spanreel.attempt"  # 0 for the first try
TOOL_NAMES = "spanreel.response.tool_names"
TOOL_CHANGED = "spanreel.tool.changed"  # the argument that changed while the tool ran
TOOL_TEXT_CLASSES = "spanreel.tool.text_classes"  # by argument, its dates, paths and the like
CACHE_VARIANT = "spanreel.cache.variant"  # a hash of what else a cached result depends on
CACHE_HIDDEN = "spanreel.cache.hidden"  # likewise, of secrets and of attributes that are no fields
CACHE_HELD = "spanreel.cache.held"  # likewise, of what its objects hold from other modules
CACHE_HIT = "spanreel.cache.hit"  # a framework's own cache answered this model call
SKIPPED = "spanreel.skipped_ns"  # how far skipped sleeps moved the clocks while a tool ran
REFUSED = "spanreel.response.refused"
COMPLETE = "spanreel.complete"
FAILURE = "spanreel.failure"  # a FailureKind
FAILURE_MESSAGE = "spanreel.failure.message"
REPLAYED = "spanreel.replayed"
RECONSTRUCTED = "spanreel.reconstructed"
OVERRIDDEN = "spanreel.overridden"  # the provider and model are those that an override sent the call to
CALLER = "spanreel.caller"  # which of a session's tasks or threads made the call
ORDER = "spanreel.order_ns"  # where a span that `extend` added belongs; its session's has one then too
RECORDED_SPAN_ID = "spanreel.recorded.span_id"  # on a call that matched a recorded one
RECORDED_DURATION = "spanreel.recorded.duration_ms"
RECORDED_START = "spanreel.recorded.start_ns"  # on a branch's replayed call
ADDED_TOKENS = "spanreel.added_tokens"  # an estimate for text that a tolerated change added
UNSENT = "spanreel.unsent"  # on the host's span of a call that was stopped before it began
FAULT = "spanreel.fault"
FAULT_ON_LIVE = "spanreel.fault.on_live_call"  # in place of FAULT, where the call was really made
FAULT_DELAY = "spanreel.fault.delay_ms"
REQUEST_HASH = "spanreel.request.hash"  # "v1:" and a hash; equal for equal requests
DIGEST = "spanreel.digest"
DRAFT = "spanreel.draft"  # only in a session's spool: the exchange is there, but has not been read yet
REDACTIONS = "spanreel.redactions"  # how many values were scrubbed from the payload

# On a session's span.
RUN_DIGEST = "spanreel.run.digest"
RUN_MODE = "spanreel.run.mode"
RUN_CLOCK = "spanreel.run.clock_ns"  # where a frozen clock stood
RUN_UTC_OFFSET = "spanreel.run.utc_offset_s"
RUN_ZONE_NAME = "spanreel.run.zone_name"  # such as EST
RUN_TEARDOWN = "spanreel.run.teardown_ns"  # when a test's body ended and its fixtures began to close
RUN_EXIT_CODE = "spanreel.run.exit_code"
RUN_CRASH = "spanreel.run.crash"  # an exception that the application's own excepthook took, or ""
PARENT_RECORDING = "spanreel.fork.parent"
PARENT_DIGEST = "spanreel.fork.parent_digest"
FORK_STEP = "spanreel.fork.step"

# Payloads. Structured values are JSON text.
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"
TOOL_OUTCOME = (
    "spanreel.tool.outcome"  # what rebuilds the result's types, the items yielded, or the exception
)
OUTPUT_TEXT = "spanreel.response.text"
INPUT = "spanreel.input"  # these three are notes on an agent or a step
DECISION = "spanreel.decision"
ANSWER = "spanreel.answer"
REQUEST_HEADERS = "spanreel.request.headers"  # a list of "name: value"
REQUEST_BODY = "spanreel.request.body"
REQUEST_ENCODING = "spanreel.request.encoding"  # "base64" for a body that is not UTF-8
RESPONSE_HEADERS = "spanreel.response.headers"
RESPONSE_REASON = "spanreel.response.reason"  # such as "NOT FOUND"
RESPONSE_BODY = "spanreel.response.body"
RESPONSE_ENCODING = "spanreel.response.encoding"
CHUNK_SIZES = "spanreel.response.chunk_sizes"
CHUNK_TIMES = "spanreel.response.chunk_times_ms"
ALIASES = "spanreel.volatile.aliases"  # for this call's volatile values, those of the rest of its recording
SOURCE_CONTENT = "spanreel.source.content"  # what another tool stored under its own names

MESSAGE_CONTENT = frozenset(
    {INPUT_MESSAGES, OUTPUT_MESSAGES, SYSTEM_INSTRUCTIONS, TOOL_DEFINITIONS, TOOL_ARGUMENTS, TOOL_RESULT}
)
PAYLOADS = MESSAGE_CONTENT | {
    *(TOOL_OUTCOME, OUTPUT_TEXT, INPUT, DECISION, ANSWER, SOURCE_CONTENT, ALIASES),
    *(REQUEST_HEADERS, REQUEST_BODY, REQUEST_ENCODING),
    *(RESPONSE_HEADERS, RESPONSE_REASON, RESPONSE_BODY, RESPONSE_ENCODING, CHUNK_SIZES, CHUNK_TIMES),
}

INFERENCE_OPERATIONS = frozenset(
    {"chat", "generate_content", "text_completion", "embeddings", "interactions.create"}
)


OWN_PREFIXES = ("spanreel.", "gen_ai.", "http.", "url.", "server.", "error.")
"""Of a call's own attributes, as opposed to those that the host's processors add."""
