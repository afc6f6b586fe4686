-- What sessions called live and what they replayed.
SELECT
    recording,
    count(DISTINCT run_id) AS runs,
    count(CASE WHEN NOT replayed THEN 1 END) AS live_calls,
    count(CASE WHEN replayed THEN 1 END) AS replayed_calls,
    avg(CASE WHEN replayed THEN 1e0 ELSE 0e0 END) AS replay_rate,
    coalesce(sum(CASE WHEN NOT replayed THEN cost_usd END), CASE WHEN bool_and(replayed) THEN 0 END) AS spent_usd,
    coalesce(sum(CASE WHEN replayed THEN cost_usd END), CASE WHEN NOT bool_or(replayed) THEN 0 END) AS saved_usd,
    count(CASE WHEN cost_usd IS NULL AND NOT failed THEN 1 END) AS unpriced_calls
FROM llm_calls
WHERE (fault IS NULL OR fault = 'latency_jitter') AND $condition
GROUP BY recording
ORDER BY saved_usd DESC NULLS LAST, recording
