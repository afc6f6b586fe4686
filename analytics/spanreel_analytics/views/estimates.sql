-- As `prices` is for `tier_prices`.
SELECT * FROM tier_estimates
QUALIFY rank() OVER (
    PARTITION BY provider, request_model, response_model,
        input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens
    ORDER BY service_tier NULLS FIRST
) = 1
