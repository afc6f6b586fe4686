-- One row for each attempt at a model call.
SELECT
    recording, run_id, trace_id, span_id, parent_span_id, scope_span_id, service, agent, step, attempt,
    started_at, duration_ms, ttft_ms, provider, operation, model, request_model, response_model,
    input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens,
    cost_usd,
    CASE WHEN replayed THEN 0 ELSE cost_usd END AS spent_usd,
    CASE WHEN replayed THEN cost_usd ELSE 0 END AS saved_usd,
    cache_saved_usd,
    finish_reasons, tool_names, output_text, status_code, error_type, failed, refused, streamed, complete,
    replayed, fault, request_hash, source, start_ns, end_ns, attributes, resource, payloads, file, service_tier
FROM priced_calls
