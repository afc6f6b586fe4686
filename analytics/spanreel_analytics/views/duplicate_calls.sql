-- Other tools' spans for a call that another span already stands for.
WITH RECURSIVE counted AS (
    SELECT
        trace_id, span_id, source, start_ns, end_ns, tool_names IS NOT NULL AS has_reply, input_tokens, output_tokens,
        coalesce(cache_read_tokens, 0) AS cache_read, coalesce(cache_write_tokens, 0) AS cache_write
    FROM stored_spans
    WHERE category = 'llm' AND source IS NOT NULL
),
-- The anthropic SDK's span mostly holds no reply. It gives way to one around it that does, and counts the same.
bare AS (
    SELECT DISTINCT trace_id, sdk.span_id
    FROM counted AS sdk
    JOIN counted AS other USING (trace_id, input_tokens, output_tokens, cache_read, cache_write)
    WHERE sdk.source = 'anthropic-sdk' AND NOT sdk.has_reply AND other.source <> sdk.source AND other.has_reply
        AND other.start_ns <= sdk.start_ns AND sdk.start_ns <= other.end_ns
),
calls AS (
    SELECT
        trace_id, span_id, parent_span_id, category, source, covered_by, service, tool_name,
        request_model, input_tokens, output_tokens, complete, start_ns, end_ns, first_chunk_s, status
    FROM stored_spans
    ANTI JOIN bare USING (trace_id, span_id)
    WHERE category IN ('llm', 'tool')
),
traces_with_others AS (
    SELECT trace_id, span_id, parent_span_id, category
    FROM stored_spans
    WHERE trace_id IN (SELECT trace_id FROM calls WHERE source IS NOT NULL)
),
ancestors (trace_id, span_id, category, inner_id, depth) AS (
    SELECT trace_id, parent_span_id, category, span_id, 1
    FROM traces_with_others
    ANTI JOIN bare USING (trace_id, span_id)
    WHERE category IN ('llm', 'tool')
    UNION ALL
    SELECT above.trace_id, above.parent_span_id, ancestors.category, ancestors.inner_id, ancestors.depth + 1
    FROM ancestors
    JOIN traces_with_others AS above ON above.trace_id = ancestors.trace_id AND above.span_id = ancestors.span_id
    WHERE ancestors.depth < 32
        -- A tool that runs an agent is a call of its own, apart from that agent's tools.
        AND NOT (ancestors.category = 'tool' AND coalesce(above.category, '') IN ('agent', 'llm'))
),
named AS (
    SELECT around.trace_id, around.span_id, around.category
    FROM ancestors
    JOIN calls AS around ON around.trace_id = ancestors.trace_id AND around.span_id = ancestors.span_id
    JOIN calls AS inside ON inside.trace_id = ancestors.trace_id AND inside.span_id = ancestors.inner_id
    WHERE ancestors.category = around.category AND CASE
        -- pydantic-ai puts each model that failed inside the span of the one that answered.
        WHEN around.category = 'llm' THEN inside.source IS NULL OR inside.status IS DISTINCT FROM 'error'
            OR around.status = 'error'
            OR (around.source <> inside.source AND around.request_model IS NOT DISTINCT FROM inside.request_model)
        -- A framework may give a function another name. A tool that does more than call another is its own call.
        ELSE around.tool_name IS NULL OR around.tool_name = inside.tool_name OR (
            around.end_ns - inside.end_ns < 100000000 AND inside.start_ns - around.start_ns < 1000000000
            AND (around.status IS DISTINCT FROM 'error' OR inside.status = 'error')
        )
    END
    UNION ALL
    SELECT trace_id, covered_by, category FROM calls WHERE covered_by IS NOT NULL
),
-- A framework's callback span is often not the parent of the call that it times. It still starts
-- before that call, ends just after it, and reports the same usage or the same tool.
timed AS (
    SELECT
        trace_id, span_id, category, source, service, start_ns, end_ns, end_ns // 1000000000 AS end_second,
        CASE
            WHEN category = 'tool' THEN 'tool ' || tool_name
            ELSE CAST(input_tokens AS VARCHAR) || ' ' || CAST(coalesce(output_tokens, 0) AS VARCHAR)
        END AS likeness
    FROM calls
),
wrapped AS (
    SELECT timed.*, end_second + delay AS wrapper_end_second
    FROM timed CROSS JOIN (SELECT 0 AS delay UNION ALL SELECT 1) AS delays
),
by_model AS (
    SELECT
        trace_id, span_id, source, service, request_model, input_tokens, output_tokens, complete, start_ns, end_ns,
        first_chunk_s, coalesce(source = 'anthropic-sdk', true) AS is_innermost,
        unnest([
            trace_id,
            CAST(end_ns // 1000000000 AS VARCHAR),
            CASE WHEN coalesce(source = 'anthropic-sdk', true) THEN CAST(end_ns // 1000000000 + 1 AS VARCHAR) END
        ]) AS place
    FROM calls
    WHERE category = 'llm'
)
SELECT trace_id, span_id FROM bare
UNION
SELECT calls.trace_id, calls.span_id
FROM calls
JOIN named ON named.trace_id = calls.trace_id AND named.span_id = calls.span_id AND named.category = calls.category
WHERE calls.source IS NOT NULL
UNION
SELECT timed.trace_id, timed.span_id
FROM timed
JOIN wrapped ON wrapped.likeness = timed.likeness AND wrapped.wrapper_end_second = timed.end_second
WHERE timed.source IS NOT NULL
    AND timed.source IS DISTINCT FROM wrapped.source
    -- A tool that runs on a thread, or is reported from one, loses its trace.
    AND (timed.category = 'llm' OR timed.trace_id = wrapped.trace_id OR wrapped.source IS NULL)
    AND timed.service IS NOT DISTINCT FROM wrapped.service
    AND timed.start_ns <= wrapped.start_ns AND wrapped.end_ns <= timed.end_ns
    AND (wrapped.source IS NULL OR timed.end_ns - timed.start_ns > wrapped.end_ns - wrapped.start_ns
        OR timed.span_id > wrapped.span_id)
UNION
-- A failed call has no usage, and tools count some streams differently. So around a span that is always
-- innermost, Spanreel's or the SDK's, the same model is enough, in one trace or with the same end.
SELECT other.trace_id, other.span_id
FROM by_model AS other
JOIN by_model AS own ON own.request_model = other.request_model AND own.place = other.place
WHERE other.source IS NOT NULL AND own.is_innermost AND other.source IS DISTINCT FROM own.source
    AND other.service IS NOT DISTINCT FROM own.service
    -- A tool may end a stream's span first: at the event with the usage, or as the application leaves.
    AND (own.end_ns <= other.end_ns OR (own.start_ns <= other.end_ns AND (
        NOT own.complete OR (own.input_tokens = other.input_tokens AND own.output_tokens = other.output_tokens)
    ))
        -- Under LlamaIndex it may end before the call is sent, and still time the first chunk.
        OR (other.end_ns < own.start_ns AND own.start_ns - other.start_ns < other.first_chunk_s * 1e9))
    -- Logfire reports a stream again just after its end, in a span that takes no time.
    AND (other.start_ns <= own.start_ns OR (other.start_ns = other.end_ns AND other.source LIKE 'logfire.%'))
