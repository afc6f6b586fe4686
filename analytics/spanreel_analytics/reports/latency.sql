-- How long live calls take. Times are those of calls that succeeded and were read to the end.
-- A call from a cassette was never timed, and lasts 0 ms.
WITH live AS (
    SELECT *, CASE WHEN NOT failed AND coalesce(complete, true) THEN nullif(duration_ms, 0) END AS took_ms
    FROM $calls
    WHERE NOT replayed AND fault IS NULL AND $window
),
grouped AS (
    SELECT
        $keys,
        count(*) AS calls,
        quantile_cont(took_ms, [0.5, 0.95, 0.99]) AS took,
        quantile_cont(CASE WHEN NOT failed THEN ttft_ms END, [0.5, 0.95, 0.99]) AS ttft,
        1000 * sum(CASE WHEN took_ms > 0 THEN output_tokens END)
            / sum(CASE WHEN took_ms > 0 AND output_tokens IS NOT NULL THEN took_ms END) AS tokens_per_second,
        count(CASE WHEN failed THEN 1 END) / count(*) AS error_rate,
        count(CASE WHEN attempt > 0 THEN 1 END)
            / nullif(count(CASE WHEN source IS NULL THEN 1 END), 0) AS retry_rate  -- other tools number no attempts
    FROM live
    GROUP BY $positions
)
SELECT
    $names, calls,
    took[1] AS p50_ms, took[2] AS p95_ms, took[3] AS p99_ms,
    ttft[1] AS ttft_p50_ms, ttft[2] AS ttft_p95_ms, ttft[3] AS ttft_p99_ms,
    tokens_per_second, error_rate, retry_rate
FROM grouped
ORDER BY $order
