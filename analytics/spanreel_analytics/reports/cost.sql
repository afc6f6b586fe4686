-- Where the money goes. `cost_usd` is what was spent: a replayed call is a saving.
-- For speed it prices batches of like calls. Adding up `llm_calls` gives the same.
WITH ${other_prices}batches AS (
    SELECT
        ${batch_keys}count(*) AS calls,
        first(provider) AS provider,
        first(request_model) AS request_model,
        first(response_model) AS response_model,
        first(service_tier) AS service_tier,
        coalesce(first(response_model), first(request_model)) AS model,
        any_value(start_ns) AS start_ns,
        first(is_free) AS is_free,
        first(replayed) AS replayed,
        first(CASE WHEN input_tokens IS NULL THEN NOT failed END) AS lacks_usage,
        sum(input_tokens) AS input_tokens,
        sum(output_tokens) AS output_tokens,
        sum(cache_read_tokens) AS cache_read_tokens,
        sum(cache_write_tokens) AS cache_write_tokens,
        sum(reasoning_tokens) AS reasoning_tokens,
        sum(audio_input_count) AS audio_input_count,
        sum(audio_output_count) AS audio_output_count,
        sum(audio_cache_read_count) AS audio_cache_read_count,
        sum(image_input_count) AS image_input_count,
        sum(image_output_count) AS image_output_count,
        sum(image_cache_read_count) AS image_cache_read_count,
        sum(cache_write_1h_count) AS cache_write_1h_count,
        sum(web_search_count) AS web_search_count,
        sum(unbilled_input_count) AS unbilled_input_count,
        sum(unbilled_cached_count) AS unbilled_cached_count,
        sum(unbilled_output_count) AS unbilled_output_count
    FROM $calls
    WHERE $window
    GROUP BY ${batch_positions}batch
),
-- Or else the planner copies the long formulas into each sum below.
priced AS MATERIALIZED (
$priced
)
SELECT
    $names,
    sum(calls) AS calls,
    sum(input_tokens) AS input_tokens,
    sum(output_tokens) AS output_tokens,
    sum(cache_read_tokens) AS cache_read_tokens,
    sum(cache_write_tokens) AS cache_write_tokens,
    sum(reasoning_tokens) AS reasoning_tokens,
    coalesce(sum(CASE WHEN NOT replayed THEN cost_usd END), CASE WHEN bool_and(replayed) THEN 0 END) AS cost_usd,
    sum(CASE WHEN NOT replayed THEN cache_saved_usd END) AS cache_saved_usd,
    sum(CASE WHEN replayed THEN calls ELSE 0 END) AS replayed_calls,
    coalesce(sum(CASE WHEN replayed THEN cost_usd END), CASE WHEN NOT bool_or(replayed) THEN 0 END) AS replay_saved_usd,
    sum(CASE WHEN cost_usd IS NULL AND input_tokens IS NOT NULL THEN calls ELSE 0 END) AS unpriced_calls,
    sum(CASE WHEN cost_usd IS NULL AND lacks_usage THEN calls ELSE 0 END) AS no_usage_calls
FROM priced
GROUP BY $positions
ORDER BY $order
