-- Each row with its price. A row is one call, or the sums of `calls` calls of one batch.
-- `tier_prices` has USD for a million tokens, in rows that never overlap, and `*_extra` is USD on top for
-- one of a `*_count`. `tier_estimates` has what a Python estimator answered, if there is one.
SELECT
    c.*,
    CASE WHEN c.is_free THEN 0 ELSE coalesce(
        e.cost_usd * c.calls,
        (
            greatest(c.input_tokens - c.read_count - c.write_count, 0) * p.input_price
            + c.read_count * p.cache_read_price
            + c.write_count * p.cache_write_price
            + greatest(c.output_count - c.reasoning_count, 0) * p.output_price
            + c.reasoning_count * p.reasoning_price
        ) / 1e6 + c.calls * p.request_price / 1e3
        + coalesce(c.audio_input_count, 0) * p.audio_input_extra
        + coalesce(c.audio_output_count, 0) * p.audio_output_extra
        + coalesce(c.audio_cache_read_count, 0) * p.audio_cache_read_extra
        + coalesce(c.image_input_count, 0) * p.image_input_extra
        + coalesce(c.image_output_count, 0) * p.image_output_extra
        + coalesce(c.image_cache_read_count, 0) * p.image_cache_read_extra
        + coalesce(c.cache_write_1h_count, 0) * p.cache_write_1h_extra
        + coalesce(c.web_search_count, 0) * p.web_search_extra
        + coalesce(c.unbilled_input_count, 0) * p.unbilled_input_extra
        + coalesce(c.unbilled_cached_count, 0) * p.unbilled_cached_extra
        + coalesce(c.unbilled_output_count, 0) * p.unbilled_output_extra
    ) END AS cost_usd,
    -- Net of what writing to the cache costs extra.
    CASE WHEN NOT c.is_free AND e.cost_usd IS NULL THEN (
        c.read_count * (p.input_price - p.cache_read_price) + c.write_count * (p.input_price - p.cache_write_price)
    ) / 1e6
        - coalesce(c.audio_cache_read_count, 0) * p.audio_cache_read_extra
        - coalesce(c.image_cache_read_count, 0) * p.image_cache_read_extra
        - coalesce(c.cache_write_1h_count, 0) * p.cache_write_1h_extra
    END AS cache_saved_usd
FROM (
    SELECT
        *,
        input_tokens // calls AS input_each,
        coalesce(cache_read_tokens, 0) AS read_count,
        coalesce(cache_write_tokens, 0) AS write_count,
        coalesce(output_tokens, 0) AS output_count,
        coalesce(reasoning_tokens, 0) AS reasoning_count,
        start_ns // 1000000000 % 86400 AS second_of_day
    FROM $usage
) AS c
LEFT JOIN tier_prices AS p
    ON c.provider IS NOT DISTINCT FROM p.provider
    AND c.request_model IS NOT DISTINCT FROM p.request_model
    AND c.response_model IS NOT DISTINCT FROM p.response_model
    AND c.service_tier IS NOT DISTINCT FROM p.service_tier
    AND c.start_ns >= p.since_ns AND c.start_ns < p.until_ns
    AND c.second_of_day >= p.from_second AND c.second_of_day < p.until_second
    AND c.input_each >= p.from_tokens AND c.input_each < p.until_tokens
LEFT JOIN tier_estimates AS e
    ON c.input_each = e.input_tokens AND c.output_count // c.calls = e.output_tokens
    AND c.read_count // c.calls = e.cache_read_tokens AND c.write_count // c.calls = e.cache_write_tokens
    AND c.reasoning_count // c.calls = e.reasoning_tokens
    AND c.provider IS NOT DISTINCT FROM e.provider
    AND c.request_model IS NOT DISTINCT FROM e.request_model
    AND c.response_model IS NOT DISTINCT FROM e.response_model
    AND c.service_tier IS NOT DISTINCT FROM e.service_tier
