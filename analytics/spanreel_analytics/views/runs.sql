-- One row for each session, or for each trace outside a session.
WITH whole AS (
    SELECT
        run_id,
        min(recording) AS recording,
        coalesce(min(name) FILTER (category = 'session'), arg_min(name, start_ns)) AS name,
        min(service) AS service,
        min(started_at) AS started_at,
        (max(end_ns) - min(start_ns)) / 1e6 AS duration_ms,
        count(*) AS spans,
        count(*) FILTER (category = 'http') AS http_calls,
        count(*) FILTER (status = 'error') AS errors,
        sha256(coalesce(array_to_string(list_sort(list(digest) FILTER (digest IS NOT NULL)), ''), '')) AS digest,
        arg_min(trace_id, start_ns) AS trace_id,
        min(file) AS file
    FROM spans
    GROUP BY run_id
),
sessions AS (
    SELECT
        run_id,
        min(attributes ->> '$."spanreel.run.mode"') AS mode,
        min(attributes ->> '$."spanreel.fork.parent"') AS parent_recording,
        min(TRY_CAST(attributes ->> '$."spanreel.fork.step"' AS INTEGER)) AS fork_step
    FROM spans
    WHERE category = 'session'
    GROUP BY run_id
),
models AS (
    SELECT
        run_id,
        count(*) AS llm_calls,
        count(*) FILTER (replayed) AS replayed_calls,
        count(*) FILTER (cost_usd IS NULL AND NOT failed) AS unpriced_calls,
        list_sort(list(DISTINCT model) FILTER (model IS NOT NULL)) AS models,
        sum(input_tokens) AS input_tokens,
        sum(output_tokens) AS output_tokens,
        sum(cost_usd) AS cost_usd,
        coalesce(sum(CASE WHEN NOT replayed THEN cost_usd END), CASE WHEN bool_and(replayed) THEN 0 END) AS spent_usd
    FROM llm_calls
    GROUP BY run_id
),
tools AS (SELECT run_id, count(*) AS tool_calls FROM tool_calls GROUP BY run_id)
SELECT
    run_id, recording, name, service, mode, started_at, duration_ms, spans,
    coalesce(llm_calls, 0) AS llm_calls,
    coalesce(tool_calls, 0) AS tool_calls,
    http_calls,
    coalesce(replayed_calls, 0) AS replayed_calls,
    coalesce(unpriced_calls, 0) AS unpriced_calls,
    errors,
    run_id IN (SELECT run_id FROM failed_runs) AS failed,
    models, input_tokens, output_tokens, cost_usd, spent_usd,
    digest, parent_recording, fork_step, trace_id, file
FROM whole
LEFT JOIN sessions USING (run_id)
LEFT JOIN models USING (run_id)
LEFT JOIN tools USING (run_id)
