-- Where the longest live runs spent their time. Calls that overlap count once, and a model call
-- inside a tool is model time, so the three parts add up to the whole.
WITH longest AS (
    SELECT run_id, max(end_ns) - min(start_ns) AS wall_ns
    FROM spans
    WHERE $window
    GROUP BY run_id
    HAVING bool_or(category = 'llm' AND end_ns > start_ns) AND NOT bool_or(coalesce(replayed, false))
    ORDER BY wall_ns DESC, run_id
    $limit
),
calls AS (
    SELECT
        spans.run_id, wall_ns, recording, started_at, category, start_ns, end_ns,
        max(end_ns) OVER earlier AS busy_until,
        max(CASE WHEN category = 'llm' THEN end_ns END) OVER earlier AS model_until
    FROM spans
    JOIN longest ON longest.run_id = spans.run_id
    WHERE (category = 'llm' OR category = 'tool') AND $window
    WINDOW earlier AS (
        PARTITION BY spans.run_id ORDER BY start_ns, span_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
),
totals AS (
    SELECT
        run_id, wall_ns, min(recording) AS recording, min(started_at) AS started_at,
        sum(greatest(end_ns - greatest(start_ns, coalesce(busy_until, start_ns)), 0)) AS busy_ns,
        sum(CASE WHEN category = 'llm'
            THEN greatest(end_ns - greatest(start_ns, coalesce(model_until, start_ns)), 0) ELSE 0 END) AS model_ns
    FROM calls
    GROUP BY run_id, wall_ns
)
SELECT
    run_id, recording, started_at,
    wall_ns / 1e6 AS duration_ms,
    model_ns / 1e6 AS model_ms,
    (busy_ns - model_ns) / 1e6 AS tool_ms,
    (wall_ns - busy_ns) / 1e6 AS other_ms
FROM totals
ORDER BY duration_ms DESC, run_id
