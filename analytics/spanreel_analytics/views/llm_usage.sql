-- `llm_calls` without the money.
SELECT
    recording, run_id, trace_id, span_id, parent_span_id, scope_span_id, service, agent, step,
    coalesce(attempt, 0) AS attempt,
    started_at, duration_ms,
    first_chunk_s * 1000 AS ttft_ms,
    provider, operation,
    coalesce(response_model, request_model) AS model,
    request_model, response_model,
    input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens,
    audio_input_count, audio_output_count, audio_cache_read_count,
    image_input_count, image_output_count, image_cache_read_count,
    cache_write_1h_count, web_search_count,
    unbilled_input_count, unbilled_cached_count, unbilled_output_count,
    finish_reasons, tool_names,
    payloads ->> '$."spanreel.response.text"' AS output_text,
    status_code, error_type,
    error_type IS NOT NULL OR coalesce(status_code >= 400 OR status = 'error', false) AS failed,
    coalesce(  -- other tools' spans have only the provider's word for it
        refused,
        regexp_matches(lower(finish_reasons[1]), 'content_filter|refusal|guardrail|safety|recitation|blocklist|prohibited|spii'),
        false
    ) AS refused,
    coalesce(streamed, false) AS streamed,
    complete,
    coalesce(replayed, false) AS replayed,
    fault, request_hash, source, start_ns, end_ns, attributes, resource, payloads, file, service_tier
FROM counted_spans
WHERE category = 'llm'
