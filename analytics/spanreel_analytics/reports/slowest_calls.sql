-- The slowest live calls. A cassette's were never timed.
SELECT started_at, model, duration_ms, ttft_ms, output_tokens, error_type, recording, run_id, step, span_id
FROM llm_calls
WHERE NOT replayed AND fault IS NULL AND duration_ms > 0 AND $window
ORDER BY duration_ms DESC, span_id
$limit
